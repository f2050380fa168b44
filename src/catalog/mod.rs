//! An immutable snapshot of the tools, and what one session sees of it.

mod definitions;
mod embeddings;
mod found;
mod index;
mod listed;
mod names;
pub(crate) mod own_args;
mod patterns;
pub(crate) mod portable;
mod references;
mod repair;
mod result_type;
mod scope;
mod search;
mod signature;
mod terms;
mod typescript;
mod validate;

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use itertools::Itertools;
use serde_json::Value;

pub(crate) use self::definitions::{EXEC, Offer, TOOL_SEARCH, WAIT, search_tool};
pub use self::embeddings::Embedder;
pub(crate) use self::embeddings::Embeddings;
pub(crate) use self::found::Found;
#[cfg(feature = "mcp")]
pub(crate) use self::names::identifier;
pub(crate) use self::result_type::{ResultType, SeenResults};
pub(crate) use self::scope::ToolScope;
pub(crate) use self::search::SearchRequest;
use self::signature::Signature;
use self::typescript::Detail;
pub(crate) use self::validate::Unlisted;
use crate::error::Error;
use crate::json_size::nests_deeper;
use crate::output::ToolError;
use crate::tool::{Exposure, Tool};

/// As deep as serde_json parses, so that no schema read from text is refused.
const SCHEMA_DEPTH: usize = 128;
const NAME_BYTES: usize = 1024;

/// Ids of snapshots and scopes. None is 0.
fn next_id() -> u64 {
    static LAST: AtomicU64 = AtomicU64::new(0);
    LAST.fetch_add(1, Relaxed) + 1
}

/// A tool, with what is worked out about it on first use.
pub(crate) struct CatalogEntry {
    pub tool: Tool,
    /// Two groups with one hash would only be ordered more strictly than they need.
    pub group: u64,
    checker: OnceLock<validate::Checker>,
    signature: OnceLock<String>,
    meaning: OnceLock<Arc<str>>,
}

impl CatalogEntry {
    fn new(tool: Tool) -> Self {
        let mut group = DefaultHasher::new();
        tool.group().hash(&mut group);

        Self {
            group: group.finish(),
            tool,
            checker: OnceLock::new(),
            signature: OnceLock::new(),
            meaning: OnceLock::new(),
        }
    }

    /// A TypeScript declaration of the tool.
    pub fn signature(&self) -> &str {
        self.signature
            .get_or_init(|| Signature::new(&self.tool, Detail::Whole).standalone(&self.tool))
    }

    /// The text that is embedded for it.
    fn meaning(&self) -> &Arc<str> {
        self.meaning.get_or_init(|| embeddings::text(&self.tool))
    }

    fn mend(&self, args: &mut Value) {
        if self.tool.name() == TOOL_SEARCH {
            own_args::mend(TOOL_SEARCH, args);
        }
    }

    fn checker(&self) -> &validate::Checker {
        self.checker
            .get_or_init(|| validate::Checker::new(&self.tool))
    }

    /// The arguments as the tool takes them, or what is wrong with them.
    pub fn check(&self, mut args: Value, unlisted: Unlisted) -> Result<Value, ToolError> {
        self.mend(&mut args);
        let checked = self.checker().check(args, unlisted);
        checked.map_err(|faults| validate::error(self.tool.name(), &faults, Some(self.signature())))
    }

    /// What is wrong with a [sketch](crate::sketch) of arguments, whatever fills its gaps.
    pub fn check_sketch(&self, mut sketch: Value, shows_signature: bool) -> Result<(), ToolError> {
        self.mend(&mut sketch);
        let faults = self.checker().sure_faults(&sketch);
        if faults.is_empty() {
            return Ok(());
        }
        Err(validate::error(
            self.tool.name(),
            &faults,
            shows_signature.then(|| self.signature()),
        ))
    }
}

/// Why a host's tool cannot be in a catalogue.
pub(crate) fn fault(tool: &Tool) -> Option<&'static str> {
    let (name, is_direct) = (tool.name(), tool.traits().exposure == Exposure::Direct);
    if name.is_empty() || name.len() > NAME_BYTES {
        return Some("its name must have from 1 to 1,024 bytes");
    }
    if name == TOOL_SEARCH || (is_direct && [EXEC, WAIT].contains(&name)) {
        return Some("one of toolscript's own tools has that name");
    }
    let mut schemas = std::iter::once(tool.input_schema()).chain(tool.output_schema());
    schemas
        .any(|schema| nests_deeper(schema, SCHEMA_DEPTH))
        .then_some("its schema is nested over 128 levels deep")
}

/// How many absent sources are named at once, and how much is said of each.
const ABSENCES: usize = 5;
const ABSENCE_CHARS: usize = 400;

pub(crate) struct Catalog {
    id: u64,
    /// Sorted by name.
    entries: Vec<Arc<CatalogEntry>>,
    by_name: HashMap<String, usize>,
    /// The tools whose names are not identifiers, by the identifiers that stand for them.
    aliases: HashMap<String, Vec<usize>>,
    index: OnceLock<index::Index>,
    pub notes: Arc<Notes>,
}

/// What the model is told of the sources of a catalogue's tools.
#[derive(Default)]
pub(crate) struct Notes {
    /// For each source whose tools are missing: how their names would start, and why they are.
    pub absences: Vec<(String, String)>,
    /// By group, how to use its tools.
    pub instructions: HashMap<String, String>,
}

impl Catalog {
    /// Tools that `previous` had keep their compiled schemas.
    pub fn new(tools: Vec<Tool>, previous: Option<&Self>) -> Result<Self, Error> {
        let catalog = Self::of_distinct(tools, previous);
        let mut neighbours = catalog.entries.windows(2);
        match neighbours.find(|pair| pair[0].tool.name() == pair[1].tool.name()) {
            Some(pair) => Err(Error::name_taken(&pair[0].tool)),
            None => Ok(catalog),
        }
    }

    /// For tools whose names are known to differ.
    pub fn of_distinct(mut tools: Vec<Tool>, previous: Option<&Self>) -> Self {
        tools.sort_by(|a, b| a.name().cmp(b.name()));
        let entry = |tool: Tool| {
            let known = previous.and_then(|previous| previous.get(tool.name()));
            known
                .filter(|known| known.tool.is(&tool))
                .cloned()
                .unwrap_or_else(|| Arc::new(CatalogEntry::new(tool)))
        };
        let entries: Vec<_> = tools.into_iter().map(entry).collect();

        let names = || entries.iter().map(|entry| entry.tool.name()).zip(0..);
        let mut aliases = HashMap::<_, Vec<_>>::new();
        for (name, position) in names().filter(|(name, _)| !names::is_identifier(name)) {
            aliases
                .entry(names::identifier(name))
                .or_default()
                .push(position);
        }
        let by_name = names()
            .map(|(name, position)| (name.to_owned(), position))
            .collect();
        Self {
            id: next_id(),
            entries,
            by_name,
            aliases,
            index: OnceLock::new(),
            notes: previous
                .map(|previous| previous.notes.clone())
                .unwrap_or_default(),
        }
    }

    pub fn id(&self) -> u64 {
        self.id
    }

    pub fn has(&self, name: &str) -> bool {
        self.by_name.contains_key(name)
    }

    fn index(&self) -> &index::Index {
        self.index.get_or_init(|| index::Index::new(&self.entries))
    }

    pub fn tools(&self) -> impl Iterator<Item = &Tool> {
        self.entries.iter().map(|entry| &entry.tool)
    }

    fn get(&self, name: &str) -> Option<&Arc<CatalogEntry>> {
        self.entries.get(*self.by_name.get(name)?)
    }
}

/// A catalogue as one session sees it. What is out of scope does not exist here.
#[derive(Clone)]
pub(crate) struct View {
    pub catalog: Arc<Catalog>,
    pub scope: ToolScope,
    /// The session's own tools, which are in scope and come before the catalogue's.
    pub own: Option<Arc<Catalog>>,
}

impl View {
    /// Equal for views that see the same.
    pub fn id(&self) -> (u64, u64) {
        (
            self.catalog.id,
            self.own.as_ref().map_or(self.scope.id(), |own| own.id),
        )
    }

    fn catalogs(&self) -> impl Iterator<Item = &Catalog> {
        self.own.as_deref().into_iter().chain([&*self.catalog])
    }

    fn sees(&self, entry: &CatalogEntry) -> bool {
        let name = entry.tool.name();
        let is_in_scope = match self.own.as_ref().and_then(|own| own.get(name)) {
            Some(own) => std::ptr::eq(&**own, entry),
            None => name == TOOL_SEARCH || self.scope.admits(name),
        };
        is_in_scope && entry.tool.traits().exposure != Exposure::Hidden
    }

    /// A nested or a direct tool: by its exact name, or by an identifier that stands for it alone.
    pub fn get(&self, name: &str) -> Option<&Arc<CatalogEntry>> {
        let exact = self.catalogs().find_map(|catalog| catalog.get(name));
        exact.filter(|entry| self.sees(entry)).or_else(|| {
            let meant = self.catalogs().flat_map(|catalog| {
                let positions = catalog.aliases.get(name).into_iter().flatten();
                positions.map(|&position| &catalog.entries[position])
            });
            meant.filter(|entry| self.sees(entry)).exactly_one().ok()
        })
    }

    /// The tool that the model can call by this name at top level.
    pub fn top_level(&self, name: &str) -> Option<&Arc<CatalogEntry>> {
        let is_direct =
            |entry: &&Arc<CatalogEntry>| entry.tool.traits().exposure == Exposure::Direct;
        match self.get(name) {
            Some(entry) => (is_direct(&entry) || name == TOOL_SEARCH).then_some(entry),
            None => self
                .entries()
                .filter(is_direct)
                .find(|entry| self.top_level_name(&entry.tool) == name),
        }
    }

    /// Sorted by name.
    fn entries(&self) -> impl Iterator<Item = &Arc<CatalogEntry>> {
        let own = self.own.iter().flat_map(|own| &own.entries);
        let all = own.merge_by(&self.catalog.entries, |a, b| a.tool.name() <= b.tool.name());
        all.filter(|entry| self.sees(entry))
    }

    /// The tools that a script can call.
    pub fn nested(&self) -> impl Iterator<Item = &Arc<CatalogEntry>> {
        self.entries()
            .filter(|entry| entry.tool.traits().is_nested())
    }

    /// The tool that a script means by `name`, or why it cannot call that.
    pub fn resolve(&self, name: &str) -> Result<&Arc<CatalogEntry>, String> {
        match self.get(name) {
            Some(entry) if entry.tool.traits().is_nested() => Ok(entry),
            Some(_) => Err(format!(
                "{name} is a top-level tool: call it directly, not from a script"
            )),
            None => Err(self.unknown(name)),
        }
    }

    /// Says that there is no such tool, and names the nearest.
    pub fn unknown(&self, name: &str) -> String {
        let nearest = names::nearest(name, self.nested().map(|entry| entry.tool.name()));
        let advice = match nearest
            .into_iter()
            .map(names::access)
            .collect::<Vec<_>>()
            .join(", ")
        {
            listed if !listed.is_empty() => format!("Did you mean {listed}?"),
            _ if self.get(TOOL_SEARCH).is_some() => {
                "Find one with tools.tool_search({query}).".into()
            }
            _ => "See ALL_TOOLS.".into(),
        };
        let absences = self.absences(|prefix| {
            name.starts_with(prefix) || name.starts_with(&names::identifier(prefix))
        });
        format!(
            "there is no tool named {:?}. {}",
            crate::clip::end(name, 100),
            [Some(advice), absences].into_iter().flatten().join(" ")
        )
    }

    /// Says why tools are missing, of those that would be in scope and whose prefix is `wanted`.
    fn absences(&self, wanted: impl Fn(&str) -> bool) -> Option<String> {
        let absences = self.catalog.notes.absences.iter();
        let mut reasons = absences
            .filter(|(prefix, _)| wanted(prefix) && self.scope.admits(&format!("{prefix}*")))
            .map(|(_, why)| crate::clip::middle(why, ABSENCE_CHARS));
        let shown = reasons.by_ref().take(ABSENCES).join("; ");
        match reasons.count() {
            _ if shown.is_empty() => None,
            0 => Some(format!("Some tools are missing: {shown}")),
            more => Some(format!("Some tools are missing: {shown}; and {more} more")),
        }
    }

    /// Why `name` cannot be called at top level.
    pub fn not_top_level(&self, name: &str) -> String {
        match self.get(name).map(|entry| names::access(entry.tool.name())) {
            Some(access) => {
                format!("{name} can only be called from exec, as in: text(await {access}({{…}}))")
            }
            None => self.unknown(name),
        }
    }
}
