//! One server's login on disk, which only its owner can read, and which all gateways share.

use std::fs::{DirBuilder, File};
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::{SystemTime, UNIX_EPOCH};

use etcetera::BaseStrategy;
use rmcp::transport::auth::StoredCredentials;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::digest;

const VERSION: u32 = 1;
/// A token is renewed when it has this long to live, or half its life if that is less.
const RENEW_WITHIN_SECONDS: u64 = 60;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Stored {
    version: u32,
    pub grant: Option<Grant>,
    /// The `WWW-Authenticate` header of the last refusal since the login. It may ask for more scopes.
    pub refusal: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Grant {
    pub credentials: StoredCredentials,
    /// Of a client that we registered. A configured one's stays in the configuration.
    pub client_secret: Option<String>,
    /// The header that the login started from, which says where the server's metadata is.
    pub challenge: Option<String>,
}

impl Grant {
    fn member(&self, name: &str) -> Value {
        json!(self.credentials.token_response)[name].take()
    }

    pub fn access_token(&self) -> Option<String> {
        self.member("access_token").as_str().map(Into::into)
    }

    pub fn refresh_token(&self) -> Option<String> {
        self.member("refresh_token").as_str().map(Into::into)
    }

    pub fn expires_soon(&self) -> bool {
        let now = SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default();
        let life = self
            .member("expires_in")
            .as_u64()
            .zip(self.credentials.token_received_at);
        life.is_some_and(|(life, since)| {
            now.as_secs().saturating_sub(since) >= life - RENEW_WITHIN_SECONDS.min(life / 2)
        })
    }
}

#[derive(Clone)]
pub(super) struct LoginFile {
    folder: PathBuf,
    name: String,
}

/// The right to change the file, until this is dropped.
pub(super) struct Locked {
    file: LoginFile,
    _lock: File,
}

impl LoginFile {
    /// A token goes only to the URL that it was given for. Two entries may be two accounts there.
    pub fn of(server: &str, url: &str) -> Result<Self, String> {
        let folders = etcetera::choose_base_strategy().map_err(|error| error.to_string())?;
        Ok(Self {
            folder: folders.data_dir().join("toolscript").join("logins"),
            name: digest::short(&json!([server, url]).to_string(), 32),
        })
    }

    fn path(&self) -> PathBuf {
        self.folder.join(&self.name).with_extension("json")
    }

    fn fault(&self, error: impl std::fmt::Display) -> String {
        format!("{}: {error}", self.path().display())
    }

    pub fn read(&self) -> Result<Stored, String> {
        let json = match std::fs::read(self.path()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Stored::default()),
            json => json.map_err(|error| self.fault(error))?,
        };
        // The parser's own message could quote a token.
        let stored = serde_json::from_slice::<Stored>(&json).ok();
        stored
            .filter(|stored| stored.version == VERSION)
            .ok_or_else(|| self.fault("it is damaged, or from a later release"))
    }

    /// Waits for any other process that is changing the file.
    pub async fn lock(&self) -> Result<Locked, String> {
        let file = self.clone();
        let locking = tokio::task::spawn_blocking(move || {
            let mut folder = DirBuilder::new();
            #[cfg(unix)]
            std::os::unix::fs::DirBuilderExt::mode(&mut folder, 0o700);
            folder.recursive(true).create(&file.folder)?;
            let lock = File::create(file.path().with_extension("lock"))?;
            lock.lock()?;
            Ok(Locked { file, _lock: lock })
        });
        let locked: io::Result<_> = locking.await.unwrap_or_else(|error| Err(error.into()));
        locked.map_err(|error| self.fault(error))
    }
}

impl Locked {
    pub fn write(&self, grant: Option<Grant>, refusal: Option<String>) -> Result<(), String> {
        let stored = Stored {
            version: VERSION,
            grant,
            refusal,
        };
        let replace = || {
            // Such a file is for its owner alone.
            let mut new = tempfile::NamedTempFile::new_in(&self.file.folder)?;
            new.write_all(json!(stored).to_string().as_bytes())?;
            new.as_file().sync_all()?;
            new.persist(self.file.path())
                .map(drop)
                .map_err(|error| error.error)
        };
        replace().map_err(|error| self.file.fault(error))
    }

    pub fn remove(&self) -> Result<(), String> {
        match std::fs::remove_file(self.file.path()) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(self.file.fault(error)),
            _ => Ok(()),
        }
    }
}
