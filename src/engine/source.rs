//! Turns what a model wrote into code that QuickJS runs, and maps positions back.
//!
//! Whatever is taken out is overwritten with spaces, so only insertions move anything.

use std::ffi::CStr;
use std::fmt::Write;

use oxc::allocator::Allocator;
use oxc::ast::ast::{
    Declaration, ExportDefaultDeclarationKind as Exported, Expression, FunctionBody, Program, Statement,
};
use oxc::parser::{ParseOptions, Parser};
use oxc::span::{GetSpan, SourceType, Span};

use super::typescript::{self, Stripped};
use crate::protocol::Thrown;

pub(super) const FILE: &CStr = c"script";
const OPEN: &str = "(async function(){";
const CLOSE: &str = "\n})";
/// A global of the prelude.
const REACHED_LAST: &str = "$toolscript$last";
const MAIN: &str = "$toolscript$main";

/// oxc recurses without a check, so it gets stack for every token that might open a level.
const STACK_PER_TOKEN: usize = if cfg!(debug_assertions) { 16 << 10 } else { 3 << 10 };
const MAX_TOKENS: usize = 200_000;
pub(crate) const PARSER_STACK_BYTES: usize = STACK_PER_TOKEN * MAX_TOKENS;

#[derive(Default)]
pub(super) struct Script {
    /// The source with its insertions, at the same lines.
    edited: String,
    /// Where each insertion starts in `edited`, and its length.
    insertions: Vec<(usize, usize)>,
    stripped: Option<Stripped>,
}

/// `check` compiles code with QuickJS, which guards its own stack, and gives the error.
pub(super) fn prepare(source: &str, check: impl FnOnce(&str) -> Option<Thrown>) -> Result<Script, Thrown> {
    let source = unwrap(source);
    if source.trim_start_matches('\u{feff}').trim().is_empty() {
        return Err(refusal("the script is empty", None));
    }
    let tokens = opening_tokens(&source);
    if tokens > MAX_TOKENS
        && let Some(mut thrown) = check(&format!("{OPEN}{source}{CLOSE}"))
    {
        let _ = write!(thrown.message, " (a script of over {MAX_TOKENS} tokens must be plain JavaScript)");
        return Err(thrown);
    }
    let stack = tokens.min(MAX_TOKENS) * STACK_PER_TOKEN + (64 << 10);
    stacker::maybe_grow(stack, stack, || parse(source))
}

fn refusal(message: &str, offset: Option<usize>) -> Thrown {
    Thrown { message: format!("SyntaxError: {message}"), offset, call_unawaited: false }
}

/// No fewer than the levels that `source` can nest.
fn opening_tokens(source: &str) -> usize {
    let mut in_word = false;
    let opens = |byte: &u8| {
        let was_in_word = std::mem::replace(&mut in_word, byte.is_ascii_alphanumeric());
        if in_word { !was_in_word } else { b"([{<>!~+-*/&|^%?:.=`@".contains(byte) }
    };
    source.bytes().filter(opens).count()
}

fn blank(text: &mut String, range: std::ops::Range<usize>) {
    let spaces: String = text[range.clone()].bytes().map(|b| if b == b'\n' { '\n' } else { ' ' }).collect();
    text.replace_range(range, &spaces);
}

/// Blanks a Markdown fence and a `#!` line. Code that starts with a fence is never meant as
/// JavaScript: it would call an empty string.
fn unwrap(source: &str) -> String {
    let mut text = source.to_owned();
    let start_of = |text: &str| text.len() - text.trim_start_matches('\u{feff}').trim_start().len();
    let line_end = |text: &str, from: usize| text[from..].find('\n').map_or(text.len(), |n| from + n);
    let start = start_of(&text);
    if let Some(mark) = ['`', '~'].into_iter().find(|&m| text[start..].chars().take(3).eq([m; 3])) {
        let (fence, end) = (text.len() - text[start..].trim_start_matches(mark).len(), line_end(&text, start));
        let info = &text[fence..end];
        let is_info = info.chars().all(|c| c.is_alphanumeric() || c.is_whitespace() || "-+_".contains(c));
        if is_info && end < text.len() || mark == '`' {
            let closing = text.trim_end().strip_suffix(&text[start..fence]).map(str::len);
            if let Some(closing) = closing.filter(|&closing| closing >= fence) {
                blank(&mut text, closing..source.len());
            }
            blank(&mut text, start..if is_info { end } else { fence });
        }
    }
    let start = start_of(&text);
    if text[start..].starts_with("#!") {
        let end = line_end(&text, start);
        blank(&mut text, start..end);
    }
    text
}

fn parse(source: String) -> Result<Script, Thrown> {
    let allocator = Allocator::default();
    let (javascript, typescript) = (SourceType::script(), SourceType::ts().with_script(true));
    // A function with no name is not a statement, but it is a whole script.
    for (open, close) in [("", ""), ("(", "\n)")] {
        let bare = if open.is_empty() { &source } else { source.trim_end().trim_end_matches(';') };
        let wrapped = format!("{OPEN}{open}{bare}{close}{CLOSE}");
        for language in [javascript, typescript] {
            let parsed = Parser::new(&allocator, &wrapped, language).parse();
            let Some(body) = body_of(&parsed.program).filter(|_| parsed.diagnostics.is_empty()) else {
                continue;
            };
            if !open.is_empty() && !matches!(&body.statements[..], [only] if is_function(only)) {
                continue;
            }
            let mut edits = Edits { text: wrapped.clone(), shift: OPEN.len() + open.len(), inserts: Vec::new() };
            edits.shape(body)?;
            let mut script = edits.apply();
            if language.is_typescript() {
                let stripped = typescript::strip(&script.edited, typescript);
                script.stripped = Some(stripped.map_err(|(why, at)| refusal(&why, at.map(|at| script.original(at))))?);
            }
            return Ok(script);
        }
    }
    Err(syntax_error(&allocator, &source))
}

/// The error as it reads without our wrapper, in whichever language gets further.
fn syntax_error(allocator: &Allocator, source: &str) -> Thrown {
    let options = ParseOptions { allow_return_outside_function: true, ..ParseOptions::default() };
    let errors = [SourceType::ts().with_module(true), SourceType::mjs()].into_iter().filter_map(|language| {
        let parsed = Parser::new(allocator, source, language).with_options(options).parse();
        parsed.diagnostics.iter().next().map(typescript::explain)
    });
    let (message, offset) = errors.max_by_key(|error| error.1).unwrap_or(("this is not a function body".into(), None));
    refusal(&message, offset)
}

/// The wrapper's body, unless the source closed it early.
fn body_of<'p, 'a>(program: &'p Program<'a>) -> Option<&'p FunctionBody<'a>> {
    let [Statement::ExpressionStatement(only)] = &program.body[..] else { return None };
    let Expression::FunctionExpression(wrapper) = only.expression.without_parentheses() else { return None };
    wrapper.body.as_deref()
}

fn is_function(statement: &Statement) -> bool {
    matches!(statement, Statement::ExpressionStatement(s) if s.expression.without_parentheses().is_function())
}

fn is_only_a_type(statement: &Statement) -> bool {
    matches!(
        statement.as_declaration(),
        Some(Declaration::TSTypeAliasDeclaration(_) | Declaration::TSInterfaceDeclaration(_))
    )
}

/// The name of the one function that `declaration` declares.
fn function_name(declaration: &Declaration) -> Option<String> {
    match declaration {
        Declaration::FunctionDeclaration(function) => Some(function.id.as_ref()?.name.to_string()),
        Declaration::VariableDeclaration(variables) => {
            let [only] = &variables.declarations[..] else { return None };
            only.init.as_ref().filter(|init| init.without_parentheses().is_function())?;
            Some(only.id.get_identifier_name()?.to_string())
        }
        _ => None,
    }
}

struct Edits {
    /// The wrapped source.
    text: String,
    /// How much of the wrapper comes before the source.
    shift: usize,
    inserts: Vec<(u32, String)>,
}

impl Edits {
    fn blank(&mut self, start: u32, end: u32) {
        blank(&mut self.text, start as usize..end as usize);
    }

    fn surround(&mut self, span: Span, before: &str, after: &str) {
        self.inserts.extend([(span.start, before.into()), (span.end, after.into())]);
    }

    /// Makes the body return its last expression, or call the function that it consists of.
    fn shape(&mut self, body: &FunctionBody) -> Result<(), Thrown> {
        let is_code = |s: &&Statement| !matches!(s, Statement::EmptyStatement(_)) && !is_only_a_type(s);
        let statements: Vec<&Statement> = body.statements.iter().filter(is_code).collect();
        let mut main = None;
        for statement in &statements {
            main = self.remove_module_syntax(statement)?.or(main);
        }
        let declared = match statements[..] {
            [Statement::ExportDeclaration(export)] => function_name(&export.declaration),
            [only] => only.as_declaration().and_then(function_name),
            _ => None,
        };
        let last = statements.iter().rfind(|s| !matches!(s, Statement::FunctionDeclaration(_)));
        let value = match last {
            Some(Statement::ExpressionStatement(last)) => Some(last.expression.span()),
            None => body.directives.last().filter(|d| d.directive != "use strict").map(|d| d.expression.span),
            _ => None,
        };
        // A script that ends by calling its own default export needs no second call.
        let calls = |name: &str| value.is_some_and(|span| span.source_text(&self.text).contains(name));
        if let Some(name) = main.filter(|name| !calls(name)).or(declared) {
            let call = format!("\n;return await(typeof {name}==\"function\"?{name}():{name})");
            self.inserts.push((body.span.end - 1, call));
        } else if let Some(span) = value {
            match statements[..] {
                [only] if is_function(only) => self.surround(span, ";return await(", ")()"),
                _ => self.surround(span, &format!(";return await({REACHED_LAST}(),"), ")"),
            }
        }
        Ok(())
    }

    /// Gives the name that a default export now has.
    fn remove_module_syntax(&mut self, statement: &Statement) -> Result<Option<String>, Thrown> {
        let span = statement.span();
        match statement {
            Statement::ExportDefaultDeclaration(export) => {
                let exported = export.declaration.span();
                self.blank(span.start, exported.start);
                if let Exported::FunctionDeclaration(function) = &export.declaration
                    && let Some(id) = &function.id
                {
                    return Ok(Some(id.name.to_string()));
                }
                self.surround(exported, &format!(";const {MAIN}="), ";");
                return Ok(Some(MAIN.into()));
            }
            Statement::ExportDeclaration(export) => self.blank(span.start, export.declaration.span().start),
            Statement::ExportNamedDeclaration(_) => self.blank(span.start, span.end),
            Statement::ImportDeclaration(import) if import.import_kind.is_type() => self.blank(span.start, span.end),
            _ if statement.is_module_declaration() => {
                return Err(refusal("a script cannot import modules", Some(span.start as usize - self.shift)));
            }
            _ => {}
        }
        Ok(None)
    }

    fn apply(mut self) -> Script {
        self.inserts.sort_by_key(|insert| insert.0);
        let mut script = Script { insertions: vec![(0, self.shift)], ..Script::default() };
        let mut copied = 0;
        for (at, insert) in &self.inserts {
            script.edited += &self.text[std::mem::replace(&mut copied, *at as usize)..*at as usize];
            script.insertions.push((script.edited.len(), insert.len()));
            script.edited += insert;
        }
        script.edited += &self.text[copied..];
        script
    }
}

impl Script {
    pub fn code(&self) -> &str {
        self.stripped.as_ref().map_or(&self.edited, |stripped| &stripped.code)
    }

    /// The offset in the source of an offset in `edited`.
    fn original(&self, offset: usize) -> usize {
        let inserted = self.insertions.iter().map(|&(at, length)| offset.saturating_sub(at).min(length));
        offset - inserted.sum::<usize>()
    }

    /// The script's own frames in a QuickJS stack trace: each function, and an offset in the source.
    pub fn frames<'t>(&self, trace: &'t str) -> impl Iterator<Item = (&'t str, usize)> {
        trace.lines().filter_map(|frame| {
            let (function, place) = frame.trim().strip_prefix("at ")?.rsplit_once("script:")?;
            let (line, column) = place.trim_end_matches(')').split_once(':')?;
            let (line, column) = (line.parse::<usize>().ok()?, column.parse::<usize>().ok()?);
            let (line, column) = (line.checked_sub(1)?, column.saturating_sub(1));
            let offset = match &self.stripped {
                Some(stripped) => stripped.offset_in(&self.edited, line, column)?,
                None => self.edited.split_inclusive('\n').take(line).map(str::len).sum::<usize>() + column,
            };
            Some((function.trim_end_matches(" ("), self.original(offset)))
        })
    }

    /// The lines of `error.stack`: only the script's frames, at their lines in the source.
    pub fn stack(&self, trace: &str) -> String {
        self.frames(trace).fold(String::new(), |stack, (function, offset)| {
            let before = self.insertions.iter().fold(offset, |at, &(start, n)| if start <= at { at + n } else { at });
            let line = self.edited.bytes().take(before).filter(|&byte| byte == b'\n').count() + 1;
            format!("{stack}\n    at {function} (line {line})")
        })
    }
}
