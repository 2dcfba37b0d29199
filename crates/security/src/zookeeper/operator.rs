//! The credential with which an operator's tools authenticate to the keeper inside `zooka start`.
//! It is a JAAS file in the keeper's data directory, so Java's tools can use it too.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;

use super::Login;
use crate::jaas::Jaas;
use crate::{Error, random_word};

pub const USER: &str = "zooka-operator";
pub const FILE_NAME: &str = "zooka-keeper.jaas";

/// `path` is a JAAS file with a `Client` section, or a directory that holds `FILE_NAME`.
pub fn read_credential(path: &Path) -> Result<Login, Error> {
    let file = if path.is_dir() { &path.join(FILE_NAME) } else { path };
    let login = Login::from_section(&Jaas::read(file)?, "Client")?;
    login.ok_or_else(|| {
        Error(format!("{file:?} has no section Client; name the keeper's {FILE_NAME}"))
    })
}

/// The credential in `directory`, unless it is missing, invalid or accessible to other users.
pub fn read_private_credential(directory: &Path) -> Option<Login> {
    let mode = directory.join(FILE_NAME).metadata().ok()?.permissions().mode();
    let login = read_credential(directory).ok()?;
    (mode & 0o077 == 0 && login.user == USER).then_some(login)
}

pub fn generate_credential() -> Login {
    Login { user: USER.to_owned(), password: random_word().into() }
}

/// Needs no fsync: a file that a power loss damages is replaced at the next start.
pub fn write_credential(directory: &Path, login: &Login) -> io::Result<()> {
    let path = directory.join(FILE_NAME);
    // An existing file would keep its permissions. If it stays, `create_new` reports that.
    let _ = fs::remove_file(&path);
    let text = format!(
        "Client {{\n  org.apache.zookeeper.server.auth.DigestLoginModule required\n  \
         username=\"{}\" password=\"{}\";\n}};\n",
        login.user,
        login.password.expose()
    );
    File::options().write(true).create_new(true).mode(0o600).open(path)?.write_all(text.as_bytes())
}
