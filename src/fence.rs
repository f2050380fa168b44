//! The Markdown fence that a model may put around its script.

const SHORTEST: [&str; 2] = ["```", "~~~"];

/// The line that opens a fenced block.
pub(crate) struct Fence<'a> {
    /// Three or more backticks or tildes. The same marks close the block.
    pub marks: &'a str,
    /// The rest of the line, such as `js`. Empty if code follows the marks on their line.
    pub info: &'a str,
}

impl<'a> Fence<'a> {
    /// The fence that `text` starts with.
    pub fn opening(text: &'a str) -> Option<Self> {
        if !starts_with_marks(text) {
            return None;
        }
        let mark = text.chars().next()?;
        let rest = text.trim_start_matches(mark);
        let marks = &text[..text.len() - rest.len()];
        let line = rest.split('\n').next().unwrap_or_default();
        let is_info = line
            .chars()
            .all(|c| c.is_alphanumeric() || c.is_whitespace() || "-+_".contains(c));
        // `~~~x` is also JavaScript. Three backticks would call an empty string, which nobody means.
        let is_last_line = line.len() == rest.len();
        if mark == '~' && (!is_info || is_last_line) {
            return None;
        }
        let info = if is_info { line } else { "" };
        Some(Self { marks, info })
    }

    pub fn language(&self) -> &'a str {
        self.info.split_whitespace().next().unwrap_or_default()
    }

    /// How many bytes come before the code.
    pub fn opening_bytes(&self) -> usize {
        self.marks.len() + self.info.len()
    }
}

pub(crate) fn starts_with_marks(line: &str) -> bool {
    SHORTEST.iter().any(|marks| line.starts_with(marks))
}

/// Whether `source` has a fenced block with prose before or after it.
pub(crate) fn has_prose_around(source: &str) -> bool {
    SHORTEST.iter().any(|marks| {
        let Some((before, rest)) = source.split_once(marks) else {
            return false;
        };
        let Some((_, after)) = rest.rsplit_once(&format!("\n{marks}")) else {
            return false;
        };
        // After a backtick, the marks may be inside a template.
        !before.contains('`')
            && (before.trim_end().ends_with([':', '.']) || after.contains(char::is_alphabetic))
    })
}
