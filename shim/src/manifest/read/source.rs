//! Finds manifest files, and reads them.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use super::Fault;

/// `kubectl get -o json` takes about 3 GiB for 150,000 large pods.
const MAX_FILE_BYTES: usize = 8 << 30;
const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

/// Lists the manifests under a folder, in order of name. Hidden files and folders are left out.
pub(super) fn files_under(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut visited = BTreeSet::new();
    let walk = WalkDir::new(folder).follow_links(true).sort_by_file_name().into_iter();
    let entries = walk.filter_entry(|it| {
        (it.depth() == 0 || !is_hidden(it.path()))
            && (!it.file_type().is_dir() || visited.insert(it.path().canonicalize().ok()))
    });
    let paths = entries.map(|entry| match entry {
        Ok(entry) => Ok(entry.into_path()),
        // A link that leads back up, or nowhere, matters only if it is named as a manifest.
        Err(error) => error.path().filter(|it| it.is_symlink()).map(Path::to_owned).ok_or(error),
    });
    Ok(paths.filter(|path| path.as_deref().map_or(true, is_manifest)).collect::<Result<_, _>>()?)
}

fn is_manifest(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default();
    EXTENSIONS.iter().any(|it| extension.eq_ignore_ascii_case(it))
        && !is_hidden(path)
        && !path.is_dir()
}

fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}

pub(super) fn is_stdin(path: &Path) -> bool {
    path == Path::new("-")
}

pub(super) fn bytes(path: &Path) -> Result<Vec<u8>, Fault> {
    let read = match is_stdin(path) {
        true => berth_text::read(io::stdin().lock(), MAX_FILE_BYTES),
        false => berth_text::read_file(path, MAX_FILE_BYTES),
    };
    read.map_err(|error| Fault::unplaced(format!("cannot be read: {error}")))
}
