//! One model's part of the cache. `blobs` holds files under their hashes, and `snapshots/COMMIT`
//! links their names to them.

use anyhow::{Context, Result};
use rustix::fs::{flock, FlockOperation};
use sha2::Digest;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{symlink, MetadataExt};
use std::path::{Path, PathBuf};
use walkdir::WalkDir;

pub struct Cache {
    folder: PathBuf,
    locks: PathBuf,
}

impl Cache {
    pub fn new(root: &Path, model: &str) -> Self {
        let name = format!("models--{}", model.replace('/', "--"));
        Self {
            folder: root.join(&name),
            locks: root.join(".locks").join(name),
        }
    }

    pub fn commit(&self) -> Option<String> {
        let text = fs::read_to_string(self.folder.join("refs/main")).ok()?;
        Some(text.trim().to_owned()).filter(|commit| is_hash(commit))
    }

    pub fn set_commit(&self, commit: &str) -> Result<()> {
        create(&self.folder.join("refs/main"), |path| {
            fs::write(path, commit)
        })
    }

    pub fn snapshot(&self, commit: &str) -> PathBuf {
        self.folder.join("snapshots").join(commit)
    }

    /// The names of the files that it holds of this commit.
    pub fn files(&self, commit: &str) -> Vec<String> {
        let root = self.snapshot(commit);
        let entries = WalkDir::new(&root).into_iter().flatten();
        let name = |path: &Path| Some(path.strip_prefix(&root).ok()?.to_str()?.to_owned());
        entries.filter_map(|entry| name(entry.path())).collect()
    }

    /// The names of all the files of this commit, if the hub has given them before.
    pub fn listing(&self, commit: &str) -> Option<Vec<String>> {
        serde_json::from_slice(&fs::read(self.listing_note(commit)).ok()?).ok()
    }

    pub fn note_listing(&self, commit: &str, files: &[String]) {
        // Without the note, the next run asks again.
        let text = serde_json::Value::from(files).to_string();
        let _ = create(&self.listing_note(commit), |path| fs::write(path, text));
    }

    /// Whether the model has the file, if the cache can tell.
    pub fn knows(&self, commit: &str, file: &str) -> Result<Option<bool>> {
        let path = self.snapshot(commit).join(file);
        if !path.exists() {
            return Ok(self.absence(commit, file).exists().then_some(false));
        }
        let blob = path.read_link().unwrap_or_default();
        match blob.file_name().and_then(|name| name.to_str()) {
            Some(hash) if is_hash(hash) => {
                let is_whole = self.has_blob(hash)?;
                if !is_whole {
                    eprintln!(
                        "warning: {} has changed since it was downloaded",
                        path.display()
                    );
                }
                Ok(is_whole.then_some(true))
            }
            // A copy, as on a file system with no links, has no hash to be held to.
            _ => Ok(Some(true)),
        }
    }

    pub fn note_absence(&self, commit: &str, file: &str) {
        // Without the note, the next run asks again.
        let _ = create(&self.absence(commit, file), |path| fs::write(path, ""));
    }

    /// Waits for any other process that is downloading the same bytes.
    pub fn lock(&self, hash: &str) -> Result<File> {
        let file = create(&self.locks.join(format!("{hash}.lock")), |path| {
            File::create(path)
        })?;
        flock(&file, FlockOperation::LockExclusive).context("cannot lock the cache")?;
        Ok(file)
    }

    /// What has arrived so far, to append to.
    pub fn partial(&self, hash: &str) -> Result<File> {
        let open = |path: &Path| File::options().create(true).append(true).open(path);
        create(&self.blob(hash).with_extension("incomplete"), open)
    }

    /// Whether the blob is there and whole. It is hashed once, and again if it has changed.
    pub fn has_blob(&self, hash: &str) -> Result<bool> {
        let (blob, note) = (self.blob(hash), self.folder.join(".verified").join(hash));
        if !blob.exists() {
            return Ok(false);
        }
        if fs::read_to_string(&note).ok() == Some(stamp(&blob)?) {
            return Ok(true);
        }
        let is_whole = has_hash(&blob, hash)?;
        if is_whole {
            self.note_whole(hash)?;
        }
        Ok(is_whole)
    }

    /// Gives a finished download its names, unless it is damaged.
    pub fn adopt(&self, commit: &str, file: &str, hash: &str) -> Result<bool> {
        let blob = self.blob(hash);
        if !self.has_blob(hash)? {
            let partial = blob.with_extension("incomplete");
            if !has_hash(&partial, hash)? {
                create(&partial, |partial| fs::remove_file(partial))?;
                return Ok(false);
            }
            if blob.exists() {
                // The change may be somebody's edit.
                let aside = blob.with_extension(format!("changed-{}", blob.metadata()?.ctime()));
                create(&aside, |aside| fs::rename(&blob, aside))?;
                eprintln!("The changed file is now {}", aside.display());
            }
            create(&blob, |blob| fs::rename(&partial, blob))?;
            self.note_whole(hash)?;
        }
        let up = "../".repeat(1 + Path::new(file).components().count());
        create(&self.snapshot(commit).join(file), |link| {
            if !link.exists() {
                // It may be a link to a blob that is gone.
                let _ = fs::remove_file(link);
                symlink(format!("{up}blobs/{hash}"), link)
                    .or_else(|_| fs::copy(&blob, link).map(drop))?;
            }
            Ok(true)
        })
    }

    fn note_whole(&self, hash: &str) -> Result<()> {
        let stamp = stamp(&self.blob(hash))?;
        // A cache that cannot be written is hashed each time.
        let _ = create(&self.folder.join(".verified").join(hash), |note| {
            fs::write(note, &stamp)
        });
        Ok(())
    }

    fn blob(&self, hash: &str) -> PathBuf {
        self.folder.join("blobs").join(hash)
    }

    fn listing_note(&self, commit: &str) -> PathBuf {
        self.folder.join(".listings").join(commit)
    }

    fn absence(&self, commit: &str, file: &str) -> PathBuf {
        self.folder.join(".no_exist").join(commit).join(file)
    }
}

fn create<T>(path: &Path, make: impl FnOnce(&Path) -> io::Result<T>) -> Result<T> {
    let made = fs::create_dir_all(path.parent().unwrap_or(path)).and_then(|()| make(path));
    made.with_context(|| format!("cannot write {}", path.display()))
}

fn stamp(path: &Path) -> io::Result<String> {
    let facts = path.metadata()?;
    Ok(format!(
        "{} {}.{}",
        facts.len(),
        facts.ctime(),
        facts.ctime_nsec()
    ))
}

/// Large files are named by their SHA-256, and the others as Git names a blob.
fn has_hash(path: &Path, hash: &str) -> Result<bool> {
    let digest = || -> io::Result<String> {
        let mut file = File::open(path)?;
        if hash.len() == 64 {
            let mut hasher = sha2::Sha256::new();
            io::copy(&mut file, &mut hasher)?;
            return Ok(format!("{:x}", hasher.finalize()));
        }
        let mut hasher = sha1::Sha1::new_with_prefix(format!("blob {}\0", file.metadata()?.len()));
        io::copy(&mut file, &mut hasher)?;
        Ok(format!("{:x}", hasher.finalize()))
    };
    let digest = digest().with_context(|| format!("cannot read {}", path.display()))?;
    Ok(digest.eq_ignore_ascii_case(hash))
}

/// Hashes and commits become the names of files, so nothing else may pass for one.
pub fn is_hash(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}
