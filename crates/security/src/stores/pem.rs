//! PEM. In a settings file it has lost its line breaks, so nothing here goes by lines.

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::pki_types::PrivateKeyDer;

use super::{Contents, Fault, Key};

pub fn read(text: &str) -> Result<Contents, Fault> {
    let mut blocks = text.split("-----BEGIN").skip(1).peekable();
    blocks.peek().ok_or(Fault::Format)?;
    let mut contents = Contents::default();
    for block in blocks {
        let (label, rest) = block.split_once("-----").ok_or(Fault::Damaged)?;
        let (body, _) = rest.split_once("-----END").ok_or(Fault::Damaged)?;
        if body.contains("Proc-Type:") {
            return Err(Fault::OldPemEncryption);
        }
        let der = || {
            let letters: String = body.split_whitespace().collect();
            BASE64_STANDARD.decode(letters).map_err(|_| Fault::Damaged)
        };
        let key = match label.trim() {
            "CERTIFICATE" => {
                contents.add_certificate(&der()?, true);
                continue;
            }
            "ENCRYPTED PRIVATE KEY" => Key::Encrypted(der()?),
            "PRIVATE KEY" => Key::Plain(PrivateKeyDer::Pkcs8(der()?.into())),
            "RSA PRIVATE KEY" => Key::Plain(PrivateKeyDer::Pkcs1(der()?.into())),
            "EC PRIVATE KEY" => Key::Plain(PrivateKeyDer::Sec1(der()?.into())),
            _ => continue,
        };
        contents.keys.push(key);
    }
    Ok(contents)
}
