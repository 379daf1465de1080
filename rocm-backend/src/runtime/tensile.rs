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

pub fn has_kernels(library: &Path, version: &str, target: &str) -> bool {
    let chosen = env::var_os("ROCBLAS_TENSILE_LIBPATH").map(PathBuf::from);
    chosen
        .or_else(|| usual_folder(library, version))
        .is_some_and(|folder| has_index(&folder, target))
}

fn usual_folder(library: &Path, version: &str) -> Option<PathBuf> {
    let release = Vec::from_iter(version.split('.').take(3)).join(".");
    let (beside, debian) = (library.parent()?, format!("rocblas/{release}/library"));
    let folders = FOLDERS.map(|folder| beside.join(folder));
    folders
        .into_iter()
        .chain([beside.join(debian)])
        .find(|folder| folder.exists())
}

/// Later releases have a folder for each target, perhaps with the usual XNACK mode in its name.
fn has_index(folder: &Path, target: &str) -> bool {
    let own = [format!("{target}-xnack-"), target.into()].map(|name| folder.join(name));
    let own = own.iter().find(|folder| folder.is_dir());
    let stems = [
        format!("TensileLibrary_lazy_{target}"),
        format!("TensileLibrary_{target}"),
    ];
    // An index with no target in its name counts only in the target's own folder.
    let mut stems = stems
        .into_iter()
        .chain(own.map(|_| "TensileLibrary".into()));
    let folder = own.map_or(folder, |own| own);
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
            "TensileLibrary_lazy_gfx1030.dat",
            "TensileLibrary_gfx906.yaml",
            "gfx1201/TensileLibrary_lazy_gfx1201.dat",
            "gfx942-xnack-/TensileLibrary.dat",
            "TensileLibrary.dat",
            "TensileLibrary_Type_SS_Contraction_gfx1032.dat",
            "TensileLibrary_lazy_gfx1100.dat.zlib",
            "TensileLibrary_lazy_gfx90a.dat",
            "gfx90a/other",
        ]);
        let served = |target| has_index(root.path(), target);
        assert_eq!(
            ["gfx1030", "gfx906", "gfx1201", "gfx942"].map(served),
            [true; 4]
        );
        assert_eq!(
            ["gfx1032", "gfx103", "gfx1100", "gfx90a"].map(served),
            [false; 4]
        );
    }

    #[test]
    fn another_releases_folder_does_not_count() {
        let root = tree(&["usr/lib/rocblas/4.4.1/library/index"]);
        let library = root.path().join("usr/lib/librocblas.so.4");
        assert!(usual_folder(&library, "4.4.1.abc").is_some());
        assert_eq!(usual_folder(&library, "4.3.0.abc"), None);
    }
}
