//! From paths to text.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::Fault;

/// `kubectl get -o json` takes about 3 GiB for 150,000 large pods.
const MAX_FILE_BYTES: u64 = 8 << 30;
const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

/// The manifests under a folder, in order of name. Hidden files and folders are left out.
pub(super) fn files_under(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let (mut files, mut visited) = (Vec::new(), BTreeSet::new());
    let mut folders = vec![folder.to_owned()];
    while let Some(folder) = folders.pop() {
        // Links can form a loop.
        if !visited.insert(folder.canonicalize()?) {
            continue;
        }
        for entry in fs::read_dir(&folder)? {
            let entry = entry?;
            let path = entry.path();
            let extension = path.extension().unwrap_or_default();
            if entry.file_name().as_encoded_bytes().starts_with(b".") {
                continue;
            } else if path.is_dir() {
                folders.push(path);
            } else if EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known)) {
                files.push(path);
            }
        }
    }
    files.sort();
    Ok(files)
}

pub(super) fn is_stdin(path: &Path) -> bool {
    path == Path::new("-")
}

pub(super) fn text(path: &Path) -> Result<String, Fault> {
    let mut bytes = Vec::new();
    let read = match is_stdin(path) {
        true => io::stdin().lock().take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes),
        false => {
            File::open(path).and_then(|it| it.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        }
    };
    let length = read.map_err(|error| Fault::unplaced(format!("cannot be read: {error}")))?;
    if length as u64 > MAX_FILE_BYTES {
        return Err(Fault::unplaced(format!("it is over {} GiB", MAX_FILE_BYTES >> 30)));
    }
    decode(bytes)
}

pub(super) fn decode(bytes: Vec<u8>) -> Result<String, Fault> {
    let at = |text: &str, mark, cause: &str| {
        Fault::at(text.split(mark).next().unwrap_or_default().split('\n').count(), cause)
    };
    let text = String::from_utf8(bytes).or_else(|error| {
        match encoding_rs::UTF_8.decode(error.as_bytes()) {
            (text, _, false) => Ok(text.into_owned()),
            (text, _, true) => Err(at(&text, '\u{fffd}', "this is not UTF-8; save it as UTF-8")),
        }
    })?;
    // The YAML parser would take a NUL for the end of the file.
    if text.contains('\0') {
        return Err(at(&text, '\0', "a NUL character: this is not text; save it as UTF-8"));
    }
    // Files joined with `cat` keep their byte order marks.
    Ok(if text.contains('\u{feff}') { text.replace('\u{feff}', "") } else { text })
}
