//! Three read-only tools, confined to one folder.

use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use globset::GlobBuilder;
use grep_regex::RegexMatcherBuilder;
use grep_searcher::{BinaryDetection, SearcherBuilder, sinks};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use toolscript::{Call, IntoOutput, Limits, Tool, ToolError, ToolErrorKind};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ReadFile {
    /// Relative to the root
    path: PathBuf,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Glob {
    /// Such as src/**/*.rs
    pattern: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Grep {
    /// A regular expression
    pattern: String,
    /// Only files that match. Without a slash, it matches names in any folder
    glob: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct Match {
    path: String,
    line: u64,
    text: String,
}

struct Root {
    path: PathBuf,
    max_bytes: usize,
}

pub fn tools(root: &Path) -> Result<[Tool; 3], String> {
    let path = root
        .canonicalize()
        .map_err(|error| format!("--root {}: {error}", root.display()))?;
    if !path.is_dir() {
        return Err(format!("--root {}: not a folder", root.display()));
    }
    let root = Arc::new(Root {
        path,
        max_bytes: Limits::default().value_bytes,
    });
    Ok([
        blocking(
            &root,
            "read_file",
            "Read a UTF-8 text file.",
            Root::read_file,
        ),
        blocking(
            &root,
            "glob",
            "List the files that match, except those that .gitignore names.",
            |root, Glob { pattern }, call| {
                Ok(root
                    .files(&pattern, call)?
                    .into_iter()
                    .map(|file| file.0)
                    .collect::<Vec<_>>())
            },
        ),
        blocking(
            &root,
            "grep",
            "Find lines in text files, except those that .gitignore names.",
            Root::grep,
        ),
    ])
}

fn blocking<A, R>(
    root: &Arc<Root>,
    name: &str,
    about: &str,
    work: fn(&Root, A, &Call) -> Result<R, ToolError>,
) -> Tool
where
    A: DeserializeOwned + JsonSchema + Send + 'static,
    R: IntoOutput + Send + 'static,
{
    let root = root.clone();
    Tool::new(name, about, move |args, call| {
        let root = root.clone();
        async move { tokio::task::spawn_blocking(move || work(&root, args, &call)).await? }
    })
    .read_only()
}

/// A search that was cut short must not pass for a whole one.
fn heed_cancellation(call: &Call) -> Result<(), ToolError> {
    if call.cancellation().is_cancelled() {
        return Err("it was cancelled".into());
    }
    Ok(())
}

impl Root {
    /// Where `path` really is, if that is inside the root.
    fn resolve(&self, path: &Path) -> Result<PathBuf, String> {
        let joined = self.path.join(path);
        // Judged by the part that exists, so that an error tells nothing of what is outside.
        match joined.ancestors().find_map(|part| part.canonicalize().ok()) {
            Some(real) if real.starts_with(&self.path) => {
                joined.canonicalize().map_err(|error| error.to_string())
            }
            _ => Err("it is outside the root".into()),
        }
    }

    fn too_large(&self, what: &str) -> ToolError {
        ToolError::new(
            ToolErrorKind::TooLarge,
            format!("{what} is too large (value_bytes is {})", self.max_bytes),
        )
    }

    fn read_file(&self, ReadFile { path }: ReadFile, _: &Call) -> Result<String, ToolError> {
        let about = |problem: &dyn std::fmt::Display| format!("{}: {problem}", path.display());
        let real = self.resolve(&path).map_err(|problem| about(&problem))?;
        match real.metadata().map_err(|error| about(&error))? {
            file if !file.is_file() => Err(about(&"not a file").into()),
            file if file.len() > self.max_bytes as u64 => Err(self.too_large(&about(&"the file"))),
            _ => {
                let text = std::fs::read_to_string(real).map_err(|error| about(&error))?;
                Ok(text
                    .strip_prefix('\u{feff}')
                    .map(str::to_owned)
                    .unwrap_or(text))
            }
        }
    }

    /// Relative paths, sorted, each with the real one, which need not be UTF-8.
    fn files(&self, pattern: &str, call: &Call) -> Result<Vec<(String, PathBuf)>, ToolError> {
        let pattern = pattern.trim_start_matches("./");
        if !Path::new(pattern)
            .components()
            .all(|part| matches!(part, Component::Normal(_)))
        {
            return Err(
                format!("{pattern}: a pattern must be relative, and stay inside the root").into(),
            );
        }
        let matcher = GlobBuilder::new(pattern)
            .literal_separator(true)
            .build()?
            .compile_matcher();
        // Only the folders on the way to the pattern's fixed start need a visit.
        let fixed = pattern
            .split('/')
            .take_while(|part| !part.contains(['*', '?', '[', '{', '\\']));
        let start = fixed.fold(self.path.clone(), |path, part| path.join(part));
        let mut walk = ignore::WalkBuilder::new(&self.path);
        // Only with `require_git` does the search for .gitignore files stop at a repository's root.
        let in_repository = self
            .path
            .ancestors()
            .any(|folder| folder.join(".git").exists());
        walk.hidden(false)
            .require_git(in_repository)
            .filter_entry(move |entry| {
                entry.file_name() != ".git"
                    && (entry.path().starts_with(&start) || start.starts_with(entry.path()))
            });
        let mut found = Vec::new();
        for entry in walk.build().flatten() {
            heed_cancellation(call)?;
            let relative = entry.path().strip_prefix(&self.path)?;
            let is_file = || {
                if entry.path_is_symlink() {
                    return self.resolve(relative).is_ok_and(|real| real.is_file());
                }
                entry.file_type().is_some_and(|kind| kind.is_file())
            };
            if matcher.is_match(relative) && is_file() {
                found.push((
                    relative
                        .to_string_lossy()
                        .replace(std::path::MAIN_SEPARATOR, "/"),
                    entry.into_path(),
                ));
            }
        }
        found.sort();
        Ok(found)
    }

    fn grep(&self, Grep { pattern, glob }: Grep, call: &Call) -> Result<Vec<Match>, ToolError> {
        let matcher = RegexMatcherBuilder::new()
            .multi_line(true)
            .crlf(true)
            .line_terminator(Some(b'\n'))
            .build(&pattern)?;
        let mut searcher = SearcherBuilder::new()
            .binary_detection(BinaryDetection::quit(0))
            .build();
        let glob = glob.unwrap_or("*".into());
        let files = self.files(
            &if glob.contains('/') {
                glob
            } else {
                format!("**/{glob}")
            },
            call,
        )?;
        let (mut matches, mut bytes) = (Vec::new(), 0);
        for (path, real) in &files {
            heed_cancellation(call)?;
            let sink = sinks::Lossy(|line, text: &str| {
                bytes += path.len() + text.len() + 30;
                matches.push(Match {
                    path: path.clone(),
                    line,
                    text: text.trim_end_matches(['\r', '\n']).into(),
                });
                Ok(bytes <= self.max_bytes)
            });
            if let Err(error) = searcher.search_path(&matcher, real, sink) {
                crate::terminal::warn(format!("grep skipped {path}: {error}"));
            }
            if bytes > self.max_bytes {
                return Err(self.too_large("the list of matches"));
            }
        }
        Ok(matches)
    }
}
