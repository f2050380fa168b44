//! Turns what a model wrote into code that QuickJS runs, and maps positions back.
//!
//! Whatever is taken out is overwritten with spaces, so only insertions move anything.

use std::collections::HashSet;
use std::ffi::CStr;
use std::fmt::Write;

use oxc::allocator::Allocator;
use oxc::ast::AstKind;
use oxc::ast::ast::{
    BindingPattern, Declaration, ExportDefaultDeclarationKind as Exported, Expression, ForStatementInit, FunctionBody,
    Program, Statement,
};
use oxc::parser::{ParseOptions, Parser};
use oxc::semantic::{AstNodes, NodeId, SemanticBuilder};
use oxc::span::{GetSpan, SourceType, Span};

use super::typescript::{self, Stripped, explain};
use crate::protocol::Thrown;

pub(super) const FILE: &CStr = c"script";
const OPEN: &str = "(async function(){";
const CLOSE: &str = "\n})";
/// A global of the prelude.
const REACHED_LAST: &str = "$toolscript$last";
const MAIN: &str = "$toolscript$main";
const LOOP_BODY: &str = "$toolscript$body";
/// A function with no name is not a statement, but it is a whole script: it is read after this.
const EXPORT: &str = "export default ";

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
pub(super) fn prepare(source: &str, check: impl Fn(&str) -> Option<Thrown>) -> Result<Script, Thrown> {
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
    let (script, patterns) = stacker::maybe_grow(stack, stack, || parse(&source))?;
    // QuickJS gives no position for a bad regular expression.
    let bad_pattern = patterns.into_iter().find_map(|span| {
        let why = check(span.source_text(&source))?.message;
        let why = why.trim_start_matches("SyntaxError: ");
        Some(refusal(&format!("invalid regular expression: {why}"), Some(span.start as usize)))
    });
    bad_pattern.map_or(Ok(script), Err)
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

/// Where a line starts, counting from 0. Any of `breaks` ends a line, and so does CRLF.
pub(super) fn line_start(text: &str, line: usize, breaks: &[char]) -> usize {
    let ends = text.match_indices(breaks).filter(|(at, _)| !text[*at..].starts_with("\r\n"));
    ends.take(line).last().map_or(0, |(at, end)| at + end.len())
}

/// Blanks a Markdown fence and a `#!` line. Code that starts with a fence, after any `//` lines,
/// is never meant as JavaScript: it would call an empty string.
fn unwrap(source: &str) -> String {
    let mut text = source.to_owned();
    let start_of = |text: &str| text.len() - text.trim_start_matches('\u{feff}').trim_start().len();
    let line_end = |text: &str, from: usize| text[from..].find('\n').map_or(text.len(), |n| from + n);
    let mut start = start_of(&text);
    while text[start..].starts_with("//") {
        let end = line_end(&text, start);
        start = end + start_of(&text[end..]);
    }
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

/// Also gives the places of the regular expressions in `source`.
fn parse(source: &str) -> Result<(Script, Vec<Span>), Thrown> {
    let allocator = Allocator::default();
    let (javascript, typescript) = (SourceType::script(), SourceType::ts().with_script(true));
    let mut first_error = None;
    for prefix in ["", EXPORT] {
        let (wrapped, shift) = (format!("{OPEN}{prefix}{source}{CLOSE}"), OPEN.len() + prefix.len());
        for language in [javascript, typescript] {
            let parsed = Parser::new(&allocator, &wrapped, language).parse();
            let Some(body) = body_of(&parsed.program).filter(|_| parsed.diagnostics.is_empty()) else {
                first_error = first_error.or_else(|| parsed.diagnostics.iter().next().map(|d| explain(d, shift)));
                continue;
            };
            if prefix == EXPORT && !matches!(code_of(body)[..], [only] if exports_function(only)) {
                continue;
            }
            let semantic = SemanticBuilder::new().with_build_nodes(true).build(&parsed.program).semantic;
            if language.is_javascript() && semantic.nodes().iter().any(|node| typescript::has_modifier(node.kind())) {
                continue;
            }
            let mut edits = Edits { text: wrapped.clone(), shift, inserts: Vec::new() };
            edits.shape(body, semantic.nodes())?;
            edits.suit_quickjs(semantic.nodes())?;
            let mut script = edits.apply();
            if language.is_typescript() {
                let stripped = typescript::strip(&script.edited, typescript);
                script.stripped = Some(stripped.map_err(|(why, at)| refusal(&why, at.map(|at| script.original(at))))?);
            }
            let patterns = semantic.nodes().iter().filter_map(|node| node.kind().as_reg_exp_literal());
            return Ok((script, patterns.map(|pattern| pattern.span.move_left(shift as u32)).collect()));
        }
    }
    let error = syntax_error(&allocator, source).or(first_error);
    let (message, offset) = error.unwrap_or(("this is not a function body".into(), None));
    Err(refusal(&message, offset))
}

/// The error as it reads without our wrapper, in whichever reading gets furthest.
fn syntax_error(allocator: &Allocator, source: &str) -> Option<(String, Option<usize>)> {
    let options = ParseOptions { allow_return_outside_function: true, ..ParseOptions::default() };
    let (javascript, typescript) = (SourceType::mjs(), SourceType::ts().with_module(true));
    let readings = [(EXPORT, typescript), ("", typescript), ("", javascript)];
    let errors = readings.into_iter().filter_map(|(prefix, language)| {
        let text = format!("{prefix}{source}");
        let parsed = Parser::new(allocator, &text, language).with_options(options).parse();
        parsed.diagnostics.iter().next().map(|diagnostic| explain(diagnostic, prefix.len()))
    });
    errors.max_by_key(|error| error.1)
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

fn exports_function(statement: &Statement) -> bool {
    matches!(statement, Statement::ExportDefaultDeclaration(e) if matches!(e.declaration, Exported::FunctionDeclaration(_)))
}

fn declaration_of<'s, 'a>(statement: &'s Statement<'a>) -> Option<&'s Declaration<'a>> {
    match statement {
        Statement::ExportDeclaration(export) => Some(&export.declaration),
        _ => statement.as_declaration(),
    }
}

/// The statements that do something when the script runs.
fn code_of<'b, 'a>(body: &'b FunctionBody<'a>) -> Vec<&'b Statement<'a>> {
    let is_code = |statement: &&Statement| match statement {
        Statement::EmptyStatement(_) | Statement::ImportDeclaration(_) | Statement::ExportNamedDeclaration(_) => false,
        _ => !declaration_of(statement).is_some_and(|declaration| declaration.is_type() || declaration.declare()),
    };
    body.statements.iter().filter(is_code).collect()
}

/// Whether one of `statements` uses `name` as it runs, and not just in a function that it declares.
fn uses(statements: &[&Statement], name: &str, nodes: &AstNodes) -> bool {
    let runs = |s: &Statement| {
        !matches!(s, Statement::ExportDefaultDeclaration(_)) && declaration_of(s).and_then(function_name).is_none()
    };
    nodes.iter().any(|node| {
        matches!(node.kind(), AstKind::IdentifierReference(id) if id.name == name
            && statements.iter().any(|s| s.span().contains_inclusive(id.span) && runs(s)))
    })
}

/// The argument for a script's function, the first to start after `from`, if it asks for `tools`
/// or for `{tools, …}`.
fn argument(from: u32, nodes: &AstNodes) -> &'static str {
    let parameters = nodes.iter().filter_map(|node| node.kind().as_formal_parameters()).find(|p| p.span.start >= from);
    match parameters.and_then(|parameters| parameters.items.first()).map(|first| &first.pattern) {
        Some(BindingPattern::BindingIdentifier(id)) if id.name == "tools" => "globalThis.tools",
        Some(BindingPattern::ObjectPattern(o)) if o.properties.iter().any(|p| p.key.is_specific_id("tools")) => {
            "globalThis"
        }
        _ => "",
    }
}

/// The `for (let …;;)` loop that a `continue` goes on with, and its body.
fn continued_loop(statement: NodeId, label: Option<&str>, nodes: &AstNodes) -> Option<(NodeId, Span)> {
    let is_target = |id: &NodeId| {
        let mut labels = nodes.ancestor_kinds(*id).map_while(|kind| kind.as_labeled_statement());
        nodes.kind(*id).is_iteration_statement() && label.is_none_or(|label| labels.any(|l| l.label.name == label))
    };
    let id = nodes.ancestor_ids(statement).find(is_target)?;
    let target = nodes.kind(id).as_for_statement()?;
    matches!(&target.init, Some(ForStatementInit::VariableDeclaration(variables)) if variables.kind.is_lexical())
        .then(|| (id, target.body.span()))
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
    /// Leaves a semicolon, so that the statements on either side stay apart.
    fn blank(&mut self, start: u32, end: u32) {
        blank(&mut self.text, start as usize..end as usize);
        self.text.replace_range(start as usize..=start as usize, ";");
    }

    fn surround(&mut self, span: Span, before: &str, after: &str) {
        self.inserts.extend([(span.start, before.into()), (span.end, after.into())]);
    }

    /// Makes the body return its last expression, or call the function that it consists of.
    fn shape(&mut self, body: &FunctionBody, nodes: &AstNodes) -> Result<(), Thrown> {
        let mut main = None;
        for statement in &body.statements {
            main = self.remove_module_syntax(statement)?.or(main);
        }
        let statements = code_of(body);
        let name_of = |statement: &Statement| declaration_of(statement).and_then(function_name);
        let declared = if let [only] = statements[..] { name_of(only) } else { None };
        let last = statements.iter().rfind(|s| !matches!(s, Statement::FunctionDeclaration(_)));
        let value = match last {
            Some(Statement::ExpressionStatement(last)) => Some(last.expression.span()),
            None => body.directives.last().filter(|d| d.directive != "use strict").map(|d| d.expression.span),
            _ => None,
        };
        let declaration = |name: &str| {
            let named = statements.iter().find(|s| name_of(s).as_deref() == Some(name));
            named.or_else(|| statements.iter().find(|s| exports_function(s)))
        };
        // A script that calls its own default export needs no second call.
        let main = main.filter(|name| declaration(name).is_none() || !uses(&statements, name, nodes));
        if let Some(name) = main.or(declared) {
            let exported = statements.iter().find(|s| matches!(s, Statement::ExportDefaultDeclaration(_)));
            let function = declaration(&name).or(exported);
            let argument = function.map_or("", |function| argument(function.span().start, nodes));
            let call = format!("\n;return await(typeof {name}==\"function\"?{name}({argument}):{name})");
            self.inserts.push((body.span.end - 1, call));
        } else if let Some(span) = value {
            match statements[..] {
                [only] if is_function(only) => {
                    self.surround(span, ";return await(", &format!(")({})", argument(span.start, nodes)))
                }
                _ => self.surround(span, &format!(";return await({REACHED_LAST}(),"), ")"),
            }
        }
        Ok(())
    }

    /// Works around what QuickJS gets wrong, and refuses what nothing here translates.
    fn suit_quickjs(&mut self, nodes: &AstNodes) -> Result<(), Thrown> {
        let mut labelled = HashSet::new();
        for (id, node) in nodes.iter_enumerated() {
            let span = node.kind().span();
            match node.kind() {
                // After `continue`, closures would share the loop's variables with the next turn.
                // Leaving the body by `break` gives each turn its own.
                AstKind::ContinueStatement(statement) => {
                    let label = statement.label.as_ref().map(|label| label.name.as_str());
                    let Some((target, body)) = continued_loop(id, label, nodes) else { continue };
                    let label = format!("{LOOP_BODY}{}", target.index());
                    if labelled.insert(target) {
                        self.inserts.push((body.start, format!(" {label}:")));
                    }
                    self.blank(span.start, span.end);
                    self.inserts.push((span.start, format!("break {label}")));
                }
                // A pattern that fails has no position of its own, and gets the last statement's.
                AstKind::VariableDeclaration(variables)
                    if !variables.declare
                        && variables.declarations.iter().any(|variable| variable.id.is_destructuring_pattern())
                        && matches!(
                            nodes.parent_kind(id),
                            AstKind::FunctionBody(_) | AstKind::BlockStatement(_) | AstKind::SwitchCase(_)
                        ) =>
                {
                    self.inserts.push((span.start, "0;".into()));
                }
                AstKind::TSNamespaceDeclaration(namespace) if !namespace.declare => {
                    return Err(self.refusal("a script cannot have namespaces: use an object", span));
                }
                AstKind::Decorator(_) => return Err(self.refusal("a script cannot have decorators", span)),
                _ => {}
            }
        }
        Ok(())
    }

    fn refusal(&self, message: &str, span: Span) -> Thrown {
        refusal(message, Some(span.start as usize - self.shift))
    }

    /// Gives the name that a default export now has.
    fn remove_module_syntax(&mut self, statement: &Statement) -> Result<Option<String>, Thrown> {
        let span = statement.span();
        match statement {
            Statement::ExportDefaultDeclaration(export) => {
                let exported = export.declaration.span();
                self.blank(span.start, exported.start);
                match &export.declaration {
                    Exported::FunctionDeclaration(function) if function.id.is_some() => {
                        return Ok(function.name().map(|name| name.to_string()));
                    }
                    Exported::Identifier(id) => {
                        self.blank(exported.start, exported.end);
                        return Ok(Some(id.name.to_string()));
                    }
                    Exported::ClassDeclaration(class) if class.id.is_some() => return Ok(None),
                    Exported::TSInterfaceDeclaration(_) => {
                        self.blank(exported.start, exported.end);
                        return Ok(None);
                    }
                    _ => {}
                }
                self.surround(exported, &format!(";const {MAIN}="), ";");
                return Ok(Some(MAIN.into()));
            }
            Statement::ExportDeclaration(export) => self.blank(span.start, export.declaration.span().start),
            Statement::ExportNamedDeclaration(export) => {
                self.blank(span.start, span.end);
                let default = export.specifiers.iter().find(|specifier| specifier.exported.name() == "default");
                return Ok(default.map(|specifier| specifier.local.name().to_string()));
            }
            Statement::ImportDeclaration(import) if import.import_kind.is_type() => self.blank(span.start, span.end),
            _ if statement.is_module_declaration() => {
                return Err(self.refusal("a script cannot import modules", span));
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
                None => line_start(&self.edited, line, &['\n', '\r']) + column,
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
