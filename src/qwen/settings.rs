//! The private settings file of one Qwen Code process.

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use serde_json::{Map, Value};

use super::{Error, Qwen};

const PATH: &str = "QWEN_CODE_SYSTEM_SETTINGS_PATH";
const DEFAULTS_PATH: &str = "QWEN_CODE_SYSTEM_DEFAULTS_PATH";
const USUAL_PATH: &str = match std::env::consts::OS.as_bytes() {
    b"macos" => "/Library/Application Support/QwenCode/settings.json",
    b"windows" => r"C:\ProgramData\qwen-code\settings.json",
    _ => "/etc/qwen-code/settings.json",
};

/// The file is removed when this is dropped.
pub(super) struct Settings {
    /// Qwen Code may write backups beside the file.
    folder: tempfile::TempDir,
}

impl Settings {
    /// The administrator's system settings, which ours take the place of, with `servers` added.
    pub fn write(qwen: &Qwen, servers: Map<String, Value>) -> Result<Self, Error> {
        if let Some(name) = qwen.env.keys().find(|name| {
            [PATH, DEFAULTS_PATH]
                .iter()
                .any(|ours| ours.eq_ignore_ascii_case(name))
        }) {
            return Err(Error::Refused(format!("{name} cannot be set for a run")));
        }
        let system = Self::system_path();
        let refuse = |why: String| {
            Error::Refused(format!(
                "the system settings in {}: {why}",
                system.display()
            ))
        };
        let mut settings = read(&system).map_err(refuse)?;
        let known = settings.entry("mcpServers").or_insert(Map::new().into());
        let known = known
            .as_object_mut()
            .ok_or_else(|| refuse("mcpServers is not an object".into()))?;
        for (name, server) in qwen.servers.clone().into_iter().chain(servers) {
            if known.insert(name.clone(), server).is_some() {
                return Err(Error::Refused(format!(
                    "there are two MCP servers named {name:?}"
                )));
            }
        }
        let written = (|| {
            let mut folder = tempfile::Builder::new();
            #[cfg(unix)]
            folder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
            let folder = folder.prefix("toolscript-qwen").tempdir()?;
            let mut file = tempfile::NamedTempFile::new_in(&folder)?;
            write!(file, "{:#}", Value::Object(settings))?;
            file.persist(folder.path().join("settings.json"))?;
            std::io::Result::Ok(folder)
        })();
        let folder = written.map_err(|error| {
            Error::Process(format!("cannot write Qwen Code's settings: {error}"))
        })?;
        Ok(Self { folder })
    }

    pub fn system_path() -> PathBuf {
        from_env(PATH).unwrap_or(USUAL_PATH.into())
    }

    pub fn defaults_path() -> PathBuf {
        from_env(DEFAULTS_PATH)
            .unwrap_or_else(|| Self::system_path().with_file_name("system-defaults.json"))
    }

    pub fn env(&self) -> [(&'static str, PathBuf); 2] {
        [
            (PATH, self.folder.path().join("settings.json")),
            // Qwen Code looks for these beside the system settings, which have now moved.
            (DEFAULTS_PATH, Self::defaults_path()),
        ]
    }
}

fn from_env(name: &str) -> Option<PathBuf> {
    std::env::var_os(name)
        .filter(|path| !path.is_empty())
        .map(PathBuf::from)
}

pub(super) fn read(path: &Path) -> Result<Map<String, Value>, String> {
    match std::fs::read_to_string(path) {
        Ok(text) => jsonc_parser::parse_to_serde_value::<Option<_>>(
            text.trim_start_matches('\u{feff}'),
            &Default::default(),
        )
        .map(Option::unwrap_or_default)
        .map_err(|error| error.to_string()),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Map::new()),
        Err(error) => Err(error.to_string()),
    }
}
