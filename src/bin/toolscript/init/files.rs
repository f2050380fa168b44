//! The files that `init` reads, with its changes held in memory until they are saved together.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use etcetera::BaseStrategy;
use serde_json::Value;

use super::Result;
use super::clients::EditorState;
use super::disk::{self, Readers};
use super::edit::{self, Edit, Format};

#[derive(Clone)]
pub struct Files {
    pub home: PathBuf,
    /// The folder of our own files.
    pub ours: PathBuf,
    known: RefCell<BTreeMap<PathBuf, File>>,
    editors: RefCell<BTreeMap<&'static str, Rc<EditorState>>>,
}

#[derive(Clone)]
pub struct File {
    /// With symbolic links followed.
    pub path: PathBuf,
    pub is_ours: bool,
    /// What is on disk. `None` is no file.
    pub original: Option<Rc<str>>,
    pub text: Option<Rc<str>>,
    pub edits: Vec<Edit>,
    parsed: Option<Rc<Value>>,
}

pub fn about(path: &Path, problem: impl Display) -> String {
    format!("{}: {problem}", path.display())
}

impl Files {
    pub fn new() -> Result<Self> {
        let folders = etcetera::choose_base_strategy()?;
        Ok(Self {
            home: folders.home_dir().into(),
            ours: folders.config_dir().join("toolscript").join("clients"),
            known: RefCell::default(),
            editors: RefCell::default(),
        })
    }

    fn with<T>(&self, path: &Path, work: impl FnOnce(&mut File) -> Result<T>) -> Result<T> {
        let mut known = self.known.borrow_mut();
        let file = match known.entry(disk::real_path(path)) {
            Entry::Occupied(file) => file.into_mut(),
            Entry::Vacant(place) => {
                let text = disk::read(path).map_err(|error| about(path, error))?;
                let text: Option<Rc<str>> = text.map(Into::into);
                let path = place.key().clone();
                place.insert(File {
                    is_ours: false,
                    path,
                    original: text.clone(),
                    text,
                    edits: Vec::new(),
                    parsed: None,
                })
            }
        };
        file.is_ours |= path.starts_with(&self.ours);
        Ok(work(file).map_err(|error| about(path, error))?)
    }

    pub fn text(&self, path: &Path) -> Result<Option<Rc<str>>> {
        self.with(path, |file| Ok(file.text.clone()))
    }

    /// A missing or empty file reads as an empty object.
    pub fn read(&self, path: &Path) -> Result<Rc<Value>> {
        self.with(path, |file| {
            if let Some(parsed) = &file.parsed {
                return Ok(parsed.clone());
            }
            let parsed = Format::of(path).parse(file.text.as_deref().unwrap_or_default())?;
            Ok(file.parsed.insert(parsed.into()).clone())
        })
    }

    pub fn read_all(&self, paths: &[PathBuf]) -> Result<Vec<Rc<Value>>> {
        paths.iter().map(|path| self.read(path)).collect()
    }

    /// The databases of an editor, which are read once and never changed.
    pub fn editor_state(&self, editor: &'static str, keys: &[&str]) -> Result<Rc<EditorState>> {
        Ok(match self.editors.borrow_mut().entry(editor) {
            Entry::Occupied(state) => state.get().clone(),
            Entry::Vacant(place) => {
                let state = EditorState::read(self, editor, keys)?;
                place.insert(state.into()).clone()
            }
        })
    }

    /// With no text, removes the file.
    pub fn replace(&mut self, path: &Path, text: Option<&str>) -> Result<()> {
        self.with(path, |file| {
            file.text = text.map(Into::into);
            file.parsed = None;
            Ok(())
        })
    }

    pub fn apply(&mut self, path: &Path, edit: Edit) -> Result<()> {
        self.with(path, |file| {
            let text = file.text.as_deref().unwrap_or_default();
            file.text = Some(Format::of(path).apply(text, &edit)?.into());
            file.parsed = None;
            file.edits.push(edit);
            Ok(())
        })
    }

    /// Sets a member, unless it is there.
    pub fn add(&mut self, path: &Path, keys: &[impl AsRef<str>], value: Value) -> Result<()> {
        match Edit::adding(&*self.read(path)?, keys, value) {
            Some(edit) => self.apply(path, edit),
            None => Ok(()),
        }
    }

    /// Appends to a list, unless it has the item.
    pub fn push(&mut self, path: &Path, keys: &[impl AsRef<str>], item: Value) -> Result<()> {
        let root = self.read(path)?;
        if edit::at(&root, keys).is_none() {
            self.add(path, keys, Value::Array(Vec::new()))?;
        }
        let list = edit::at(&root, keys).and_then(Value::as_array);
        if list.is_some_and(|list| list.contains(&item)) {
            return Ok(());
        }
        self.apply(path, Edit::Push(edit::owned(keys), item))
    }

    pub fn remove(&mut self, path: &Path, keys: &[impl AsRef<str>]) -> Result<()> {
        match edit::at(&*self.read(path)?, keys) {
            Some(value) => self.apply(path, Edit::Remove(edit::owned(keys), value.clone())),
            None => Ok(()),
        }
    }

    pub fn changed(&self) -> Vec<File> {
        let known = self.known.borrow();
        let changed = known.values().filter(|file| file.text != file.original);
        changed.cloned().collect()
    }

    /// Writes the changes in the given order. If one fails, those before it are taken back.
    pub fn save<K: Ord>(&self, order: impl Fn(&File) -> K) -> Result<()> {
        let mut changed = self.changed();
        changed.sort_by_key(order);
        for file in &changed {
            file.check()
                .map_err(|error| about(&file.path, format!("{error}. Nothing was changed")))?;
        }
        // The home folder, or the one for settings, may be a repository of dotfiles.
        let ignore = self.ours.join(".gitignore");
        disk::write(&ignore, Some("*\n"), Readers::Owner).map_err(|error| about(&ignore, error))?;
        for (done, file) in changed.iter().enumerate() {
            if let Err(error) = file.write(&file.text) {
                for written in changed[..done].iter().rev() {
                    written.write(&written.original)?;
                }
                return Err(format!("{error}. Nothing was changed").into());
            }
        }
        Ok(())
    }
}

impl File {
    fn check(&self) -> Result<()> {
        if disk::read(&self.path)?.as_deref() != self.original.as_deref() {
            return Err("another program changed it meanwhile, so run the command again".into());
        }
        if self.is_ours && self.text.is_some() && disk::is_tracked(&self.path) {
            return Err("git tracks it, and it would get the servers' secrets".into());
        }
        Ok(disk::check_writable(&self.path)?)
    }

    fn write(&self, text: &Option<Rc<str>>) -> Result<(), String> {
        let readers = if self.is_ours {
            Readers::Owner
        } else {
            Readers::Unchanged
        };
        disk::write(&self.path, text.as_deref(), readers).map_err(|error| about(&self.path, error))
    }
}
