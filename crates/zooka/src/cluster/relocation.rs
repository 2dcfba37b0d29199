//! Points the settings files of a copied or moved cluster directory at that directory's own data.
//! Their paths are absolute, so that a broker can be started from any working directory.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use zooka_config::properties;

use super::files::escaped;

const DATA_PATH_KEYS: [&str; 6] =
    ["log.dirs", "log.dir", "metadata.log.dir", "keeper.data.dir", "dataDir", "dataLogDir"];

/// Covers every settings file in `dir`, including those of brokers that are not started now.
pub fn relocate_data_paths(dir: &Path) -> Result<()> {
    let dir = &dir.canonicalize()?;
    for entry in fs::read_dir(dir)? {
        let file = entry?.path();
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        if name == "zoo.cfg" || name.starts_with("broker-") && name.ends_with(".properties") {
            relocate_file(dir, &file)?;
        }
    }
    Ok(())
}

fn relocate_file(dir: &Path, file: &Path) -> Result<()> {
    let settings = properties::read(file)?;
    for key in DATA_PATH_KEYS {
        let Some(value) = settings.get(key) else { continue };
        let old_paths = Vec::from_iter(properties::items(value).map(Path::new));
        let new_paths = old_paths.iter().map(|path| relocate_path(dir, file, path));
        let new_paths = Vec::from_iter(new_paths);
        if new_paths.iter().all(Option::is_none) {
            continue;
        }
        let paths = new_paths.iter().zip(old_paths).map(|(new, old)| new.as_deref().unwrap_or(old));
        let new_value = Vec::from_iter(paths.map(escaped)).join(",");
        replace_setting(file, key, &new_value)
            .with_context(|| format!("cannot set {key}={new_value} in {file:?}; edit the file"))?;
        tracing::info!("{file:?} was copied or moved: {key} is now {new_value}, not {value}");
    }
    Ok(())
}

/// `None` if `path` is in `dir`, or is an external directory that the user configured.
fn relocate_path(dir: &Path, file: &Path, path: &Path) -> Option<PathBuf> {
    if path.is_relative() {
        return None;
    }
    let file_name = file.file_name()?;
    let rebase = |old_dir: &Path| Some(dir.join(path.strip_prefix(old_dir).ok()?));
    let mut ancestors = path.ancestors().skip(1);
    // The original of a copy still has the settings file.
    if let Some(old_dir) = ancestors.clone().find(|ancestor| ancestor.join(file_name).exists()) {
        return rebase(old_dir).filter(|_| old_dir.canonicalize().is_ok_and(|it| it != dir));
    }
    // After a move the data is here, and no longer there.
    if path.exists() {
        return None;
    }
    ancestors.find_map(|ancestor| rebase(ancestor).filter(|new_path| new_path.exists()))
}

/// Keeps the comments and the other lines, and replaces the file atomically.
fn replace_setting(file: &Path, key: &str, escaped_value: &str) -> Result<()> {
    let new_line = format!("{key}={escaped_value}\n");
    let mut expected = properties::read(file)?;
    expected.extend(properties::parse(&new_line)?);
    let old_bytes = fs::read(file)?;
    let lines = old_bytes.split_inclusive(|byte| *byte == b'\n').map(|line| {
        let setting = properties::parse(&String::from_utf8_lossy(line));
        if setting.is_ok_and(|it| it.contains_key(key)) { new_line.as_bytes() } else { line }
    });
    let mut new_file = tempfile::NamedTempFile::new_in(file.parent().unwrap_or(file))?;
    new_file.write_all(&Vec::from_iter(lines).concat())?;
    ensure!(properties::read(new_file.path())? == expected, "the setting spans several lines");
    new_file.as_file().set_permissions(fs::metadata(file)?.permissions())?;
    new_file.as_file().sync_all()?;
    new_file.persist(file)?;
    Ok(())
}

#[test]
fn only_paths_inside_the_original_directory_are_relocated() {
    let temporary_dir = tempfile::tempdir().unwrap();
    let root = temporary_dir.path().canonicalize().unwrap();
    let format_settings = |dir: &str| {
        let root = root.display();
        format!("# comment\nlog.dirs={root}/{dir}/broker-1,{root}/disk/broker-1\nbroker.id=1\n")
    };
    fs::create_dir_all(root.join("disk/broker-1")).unwrap();
    for (dir, stored_dir) in [("a", "a"), ("copy", "a"), ("a/nested", "a"), ("moved", "removed")] {
        let file = root.join(dir).join("broker-1.properties");
        fs::create_dir_all(root.join(dir).join("broker-1")).unwrap();
        fs::write(&file, format_settings(stored_dir)).unwrap();
        for _ in 0..2 {
            relocate_data_paths(&root.join(dir)).unwrap();
            assert_eq!(fs::read_to_string(&file).unwrap(), format_settings(dir));
        }
    }
}
