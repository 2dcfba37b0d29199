//! `zookeeper-env.sh` and `java.env`, which ZooKeeper's `zkEnv.sh` sources. They are Bash scripts,
//! so Bash runs them, and then runs this command line again with their variables exported.

use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, bail, ensure};

const FILE_NAMES: [&str; 2] = ["zookeeper-env.sh", "java.env"];
/// Set in the second run, and in its children.
const SOURCED_VARIABLE: &str = "ZOOKA_ENVIRONMENT_FILES_SOURCED";

/// Its arguments are the directory, the binary, and the command line. A syntax error or an unknown
/// command (status 127) stops the start, since that line may have been meant to restrict access.
const SCRIPT: &str = r#"
ZOOCFGDIR=${1%/} zooka_binary=$2 zooka_command=("${@:3}")
ZOOBINDIR=${3%/*}
ZOOKEEPER_PREFIX=$ZOOBINDIR/..
zooka_fail() { echo "error: Bash cannot run $zooka_file; correct the line named above" >&2; exit 1; }
trap '[ $? != 127 ] || zooka_fail' ERR
for zooka_name in zookeeper-env.sh java.env; do
  zooka_file=$ZOOCFGDIR/$zooka_name
  [ -f "$zooka_file" ] || continue
  "$BASH" -n "$zooka_file" || zooka_fail
  set -a
  . "$zooka_file"
  set +a
done
exec -a "${zooka_command[0]}" "$zooka_binary" "${zooka_command[@]:1}"
"#;

/// Returns only if `directory` has neither file, if they have been sourced, or with an error.
pub fn source_environment_files(directory: &Path) -> Result<()> {
    let Some(name) = FILE_NAMES.iter().find(|name| directory.join(name).is_file()) else {
        return Ok(());
    };
    if std::env::var_os(SOURCED_VARIABLE).is_some() {
        return Ok(());
    }
    let error = Command::new("bash")
        .args(["--norc", "-c", SCRIPT, "zooka"])
        .args([std::path::absolute(directory)?, std::env::current_exe()?])
        .args(std::env::args_os())
        .env(SOURCED_VARIABLE, "true")
        .exec();
    bail!(
        "cannot run bash for {:?}: {error}; install Bash, or set the file's variables in the \
         environment and remove it",
        directory.join(name)
    )
}

/// For the files beside `settings_file`. Its directory may be a shared one such as `/tmp`, so they
/// must belong to its owner, to this user or to root.
pub fn source_adjacent_environment_files(settings_file: &Path) -> Result<()> {
    let (Ok(settings), Some(directory)) = (settings_file.metadata(), settings_file.parent()) else {
        return Ok(());
    };
    let directory = Path::new(".").join(directory);
    let trusted_owners = [settings.uid(), rustix::process::geteuid().as_raw(), 0];
    for path in FILE_NAMES.map(|name| directory.join(name)) {
        let Ok(file) = path.symlink_metadata() else { continue };
        ensure!(
            trusted_owners.contains(&file.uid()),
            "{path:?} belongs to user {}, who does not own {settings_file:?}; change its owner to \
             have it sourced, or move one of the two files",
            file.uid()
        );
    }
    source_environment_files(&directory)
}
