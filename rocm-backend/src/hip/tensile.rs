//! Looks for rocBLAS's kernels where it would, because it aborts the process if they are not there.

use std::env;
use std::path::{Path, PathBuf};

/// From the folder of rocBLAS's library. It takes the first that exists.
const FOLDERS: [&str; 5] = [
    "../../Tensile/library",
    "library",
    "../rocblas/library",
    "../Tensile/library",
    "rocblas/library",
];

pub fn has_kernels(library: &Path, version: &str, target: &str, xnack: Option<&str>) -> bool {
    let chosen = env::var_os("ROCBLAS_TENSILE_LIBPATH").map(PathBuf::from);
    chosen
        .or_else(|| usual_folder(library, version))
        .is_some_and(|folder| serves(&folder, target, xnack))
}

fn usual_folder(library: &Path, version: &str) -> Option<PathBuf> {
    // Debian names the folder after the whole release, or from ROCm 7 after its first number.
    let debian = [3, 1].map(|numbers| {
        let release = Vec::from_iter(version.split('.').take(numbers)).join(".");
        format!("rocblas/{release}/library")
    });
    let beside = library.parent()?;
    (FOLDERS.map(String::from).into_iter())
        .chain(debian)
        .map(|folder| beside.join(folder))
        .find(|folder| folder.exists())
}

/// Some revisions of a GPU take the `-strict` folder if there is one, and HIP does not say which.
fn serves(folder: &Path, target: &str, xnack: Option<&str>) -> bool {
    let strict = format!("{target}-strict");
    has_index(folder, target, xnack)
        && (!folder.join(&strict).exists() || has_index(folder, &strict, xnack))
}

/// Later releases have a folder for each target, perhaps with the XNACK mode in its name.
fn has_index(folder: &Path, target: &str, xnack: Option<&str>) -> bool {
    let names = xnack.map(|mode| format!("{target}-{mode}")).into_iter();
    let mut own = names.chain([target.into()]).map(|name| folder.join(name));
    let own = own.find(|folder| folder.is_dir());
    let stems = [
        format!("TensileLibrary_lazy_{target}"),
        format!("TensileLibrary_{target}"),
    ];
    // An index with no target in its name counts only in the target's own folder.
    let mut stems = stems
        .into_iter()
        .chain(own.as_ref().map(|_| "TensileLibrary".into()));
    let folder = own.as_deref().unwrap_or(folder);
    stems.any(|stem| {
        ["dat", "yaml"]
            .iter()
            .any(|kind| folder.join(format!("{stem}.{kind}")).exists())
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::fs;

    fn tree(files: &[&str]) -> tempfile::TempDir {
        let root = tempfile::tempdir().unwrap();
        for file in files.iter().map(|file| root.path().join(file)) {
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, "").unwrap();
        }
        root
    }

    #[test]
    fn only_the_targets_own_index_counts() {
        let root = tree(&[
            "TensileLibrary_lazy_gpu1030.dat",
            "TensileLibrary_gpu906.yaml",
            "gpu1201/TensileLibrary_lazy_gpu1201.dat",
            "gpu942-xnack-/TensileLibrary.dat",
            "TensileLibrary.dat",
            "TensileLibrary_Type_SS_Contraction_gpu1032.dat",
            "TensileLibrary_lazy_gpu1100.dat.zlib",
            "TensileLibrary_lazy_gpu90a.dat",
            "gpu90a/other",
        ]);
        let served = |target| serves(root.path(), target, Some("xnack-"));
        assert_eq!(
            ["gpu1030", "gpu906", "gpu1201", "gpu942"].map(served),
            [true; 4]
        );
        assert_eq!(
            ["gpu1032", "gpu103", "gpu1100", "gpu90a"].map(served),
            [false; 4]
        );
    }

    #[test]
    fn the_folder_that_rocblas_would_take_decides() {
        let root = tree(&[
            "gpu942-xnack-/TensileLibrary.dat",
            "gpu1250/TensileLibrary.dat",
            "gpu1250-strict/other",
            "gpu1251/TensileLibrary.dat",
            "gpu1251-strict/TensileLibrary_lazy_gpu1251-strict.dat",
        ]);
        assert!(!serves(root.path(), "gpu942", Some("xnack+")));
        assert!(!serves(root.path(), "gpu1250", None));
        assert!(serves(root.path(), "gpu1251", None));
    }

    #[test]
    fn another_releases_folder_does_not_count() {
        let root = tree(&[
            "usr/lib/rocblas/4.4.1/library/index",
            "usr/lib/rocblas/5/library/index",
        ]);
        let library = root.path().join("usr/lib/librocblas.so.4");
        assert!(usual_folder(&library, "4.4.1.abc").is_some());
        assert!(usual_folder(&library, "5.2.0.abc").is_some());
        assert_eq!(usual_folder(&library, "4.3.0.abc"), None);
    }
}
