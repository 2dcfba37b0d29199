//! Passwords among a broker's dynamic settings, encrypted in ZooKeeper as Kafka does it.

use std::num::NonZeroU32;

use base64::prelude::{BASE64_STANDARD as BASE64, Engine};
use cbc::cipher::block_padding::Pkcs7;
use cbc::cipher::{BlockCipherEncrypt, BlockModeEncrypt, InnerIvInit, KeyInit};
use ring::aead::{self, Aad, LessSafeKey, Nonce, UnboundKey};
use ring::pbkdf2;
use zooka_config::{Properties, keys};

use crate::stores::pbe;
use crate::{Error, Secret, refuse};

const CBC: &str = "AES/CBC/PKCS5Padding";
const GCM: &str = "AES/GCM/NoPadding";

pub struct PasswordEncoder {
    secret: Option<Secret>,
    old_secret: Option<Secret>,
    recipe: Recipe,
}

/// How a secret becomes a key. It is stored beside each password.
struct Recipe {
    derivation: String,
    cipher: String,
    key_bits: u32,
    iterations: u32,
}

/// A stored password, opened.
pub struct Decoded {
    pub password: Secret,
    /// It took `password.encoder.old.secret`, and should be stored anew.
    pub is_outdated: bool,
}

impl PasswordEncoder {
    pub fn new(settings: &Properties) -> Result<PasswordEncoder, Error> {
        let derivation = keys::PASSWORD_ENCODER_KEYFACTORY_ALGORITHM.among_given(settings)?;
        Ok(PasswordEncoder {
            secret: keys::PASSWORD_ENCODER_SECRET.among_given(settings)?.map(Secret::from),
            old_secret: keys::PASSWORD_ENCODER_OLD_SECRET.among_given(settings)?.map(Secret::from),
            recipe: Recipe {
                derivation: derivation.unwrap_or_else(|| "PBKDF2WithHmacSHA512".to_owned()),
                cipher: keys::PASSWORD_ENCODER_CIPHER_ALGORITHM.among_given(settings)?,
                key_bits: keys::PASSWORD_ENCODER_KEY_LENGTH.among_given(settings)?.unsigned_abs(),
                iterations: keys::PASSWORD_ENCODER_ITERATIONS.among_given(settings)?.unsigned_abs(),
            },
        })
    }

    pub fn encode(&self, password: &str) -> Result<String, Error> {
        let Some(secret) = &self.secret else {
            refuse!("a password is stored only encrypted; give password.encoder.secret");
        };
        let Recipe { derivation, cipher, key_bits, iterations } = &self.recipe;
        let salt: [u8; 256] = rand::random();
        let random: [u8; 16] = rand::random();
        let is_gcm = cipher.eq_ignore_ascii_case(GCM);
        let iv = if is_gcm { &random[..aead::NONCE_LEN] } else { &random[..] };
        let key = self.recipe.key(secret, &salt);
        let Some(sealed) = key.and_then(|key| seal(cipher, &key, iv, password.as_bytes())) else {
            refuse!(
                "zooka cannot encrypt by {cipher:?} with {key_bits} bits from {derivation:?}; use \
                 {CBC} or {GCM}, 128 or 256 bits, and PBKDF2WithHmacSHA512"
            );
        };
        let [salt, iv, sealed] = [&salt[..], iv, &sealed].map(|bytes| BASE64.encode(bytes));
        Ok(format!(
            "encryptedPassword:{sealed},keyLength:{key_bits},cipherAlgorithm:{cipher},\
             initializationVector:{iv},keyFactoryAlgorithm:{derivation},salt:{salt},\
             iterations:{iterations},passwordLength:{}{}",
            password.encode_utf16().count(),
            if is_gcm { ",authenticationTagLength:128" } else { "" }
        ))
    }

    pub fn decode(&self, stored: &str) -> Result<Decoded, Error> {
        let with = |secret: &Option<Secret>, is_outdated| {
            Some(Decoded { password: open(secret.as_ref()?, stored)?, is_outdated })
        };
        let Some(decoded) = with(&self.secret, false).or_else(|| with(&self.old_secret, true))
        else {
            refuse!(
                "it does not open with password.encoder.secret; give the secret that it was \
                 stored with as password.encoder.old.secret, or set it anew"
            );
        };
        Ok(decoded)
    }
}

impl Recipe {
    fn key(&self, secret: &Secret, salt: &[u8]) -> Option<Vec<u8>> {
        let algorithm = match self.derivation.to_ascii_uppercase().strip_prefix("PBKDF2WITHHMAC")? {
            "SHA1" => pbkdf2::PBKDF2_HMAC_SHA1,
            "SHA256" => pbkdf2::PBKDF2_HMAC_SHA256,
            "SHA384" => pbkdf2::PBKDF2_HMAC_SHA384,
            "SHA512" => pbkdf2::PBKDF2_HMAC_SHA512,
            _ => return None,
        };
        let rounds: NonZeroU32 = pbe::rounds(Some(self.iterations)).ok()?;
        let mut key = matches!(self.key_bits, 128 | 192 | 256)
            .then(|| vec![0; self.key_bits as usize / 8])?;
        pbkdf2::derive(algorithm, rounds, salt, secret.expose().as_bytes(), &mut key);
        Some(key)
    }
}

fn seal(cipher: &str, key: &[u8], iv: &[u8], plain: &[u8]) -> Option<Vec<u8>> {
    match key.len() {
        _ if cipher.eq_ignore_ascii_case(GCM) => {
            let (key, nonce) = gcm(key, iv)?;
            let mut bytes = plain.to_vec();
            key.seal_in_place_append_tag(nonce, Aad::empty(), &mut bytes).ok().map(|()| bytes)
        }
        _ if !cipher.eq_ignore_ascii_case(CBC) => None,
        16 => seal_cbc::<aes::Aes128>(key, iv, plain),
        24 => seal_cbc::<aes::Aes192>(key, iv, plain),
        _ => seal_cbc::<aes::Aes256>(key, iv, plain),
    }
}

fn seal_cbc<C: BlockCipherEncrypt + KeyInit>(
    key: &[u8],
    iv: &[u8],
    plain: &[u8],
) -> Option<Vec<u8>> {
    let mode = cbc::Encryptor::inner_iv_slice_init(C::new_from_slice(key).ok()?, iv).ok()?;
    Some(mode.encrypt_padded_vec::<Pkcs7>(plain))
}

fn gcm(key: &[u8], iv: &[u8]) -> Option<(LessSafeKey, Nonce)> {
    let algorithm = if key.len() == 16 { &aead::AES_128_GCM } else { &aead::AES_256_GCM };
    let key = LessSafeKey::new(UnboundKey::new(algorithm, key).ok()?);
    Some((key, Nonce::try_assume_unique_for_key(iv).ok()?))
}

fn open(secret: &Secret, stored: &str) -> Option<Secret> {
    let field = |name: &str| {
        stored.split(',').find_map(|part| part.trim().strip_prefix(name)?.strip_prefix(':'))
    };
    let bytes = |name| BASE64.decode(field(name)?).ok();
    let recipe = Recipe {
        derivation: field("keyFactoryAlgorithm")?.to_owned(),
        cipher: field("cipherAlgorithm")?.to_owned(),
        key_bits: field("keyLength")?.parse().ok()?,
        iterations: field("iterations")?.parse().ok()?,
    };
    let (key, iv) = (recipe.key(secret, &bytes("salt")?)?, bytes("initializationVector")?);
    let mut sealed = bytes("encryptedPassword")?;
    let plain = if recipe.cipher.eq_ignore_ascii_case(GCM) {
        let (key, nonce) = gcm(&key, &iv)?;
        key.open_in_place(nonce, Aad::empty(), &mut sealed).ok()?.to_vec()
    } else {
        pbe::open_aes(&key, &iv, &sealed)?
    };
    let password = String::from_utf8(plain).ok()?;
    (field("passwordLength")?.parse() == Ok(password.encode_utf16().count()))
        .then(|| password.into())
}
