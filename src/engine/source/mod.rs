//! Turns what a model wrote into code that QuickJS runs, and maps positions back.

mod blanking;
mod callees;
mod edits;
mod outline;
mod script;
mod typescript;

use std::ffi::CStr;
use std::fmt::Write;

use oxc::allocator::Allocator;
use oxc::ast::ast::{Expression, FunctionBody, Program, Statement};
use oxc::diagnostics::OxcDiagnostic;
use oxc::parser::{ParseOptions, Parser};
use oxc::semantic::SemanticBuilder;
use oxc::span::{GetSpan, SourceType};

use self::edits::{code_of, exports_function};
pub(super) use self::script::Script;
use self::typescript::explain;
use crate::protocol::Thrown;

pub(super) const FILE: &CStr = c"script";
const OPEN: &str = "(async function(){";
const CLOSE: &str = "\n})";
/// A function with no name is not a statement, but it is a whole script: it is read after this.
const EXPORT: &str = "export default ";

/// oxc recurses without a check, so it gets stack for every token that might open a level.
const STACK_PER_TOKEN: usize = if cfg!(debug_assertions) {
    16 << 10
} else {
    3 << 10
};
const MAX_TOKENS: usize = 200_000;
pub(crate) const PARSER_STACK_BYTES: usize = STACK_PER_TOKEN * MAX_TOKENS;

/// `check` compiles code with QuickJS, which guards its own stack, and gives the error.
pub(crate) fn prepare(
    source: &str,
    check: impl Fn(&str) -> Option<Thrown>,
    is_global: impl Fn(&str) -> bool,
) -> Result<Script, Thrown> {
    let source = blanking::unwrap(source);
    if source.trim_start_matches('\u{feff}').trim().is_empty() {
        return Err(refusal("the script is empty", None));
    }
    let tokens = opening_tokens(&source);
    if tokens > MAX_TOKENS
        && let Some(mut thrown) = check(&format!("{OPEN}{source}{CLOSE}"))
    {
        let _ = write!(
            thrown.message,
            " (a script of over {MAX_TOKENS} tokens must be plain JavaScript)"
        );
        return Err(thrown);
    }
    let stack = tokens.min(MAX_TOKENS) * STACK_PER_TOKEN + (64 << 10);
    stacker::maybe_grow(stack, stack, || parse(&source, &is_global))
}

/// The first regular expression that `check` refuses, since QuickJS gives no position for one.
pub(super) fn bad_pattern(
    source: &str,
    patterns: &[std::ops::Range<usize>],
    check: impl Fn(&str) -> Option<Thrown>,
) -> Option<Thrown> {
    patterns.iter().find_map(|place| {
        let why = check(source.get(place.clone())?)?.message;
        Some(refusal(
            &format!(
                "invalid regular expression: {}",
                why.trim_start_matches("SyntaxError: ")
            ),
            Some(place.start),
        ))
    })
}

fn refusal(message: &str, offset: Option<usize>) -> Thrown {
    Thrown {
        message: format!("SyntaxError: {message}"),
        offset,
        call_unawaited: false,
    }
}

/// No fewer than the levels that `source` can nest.
fn opening_tokens(source: &str) -> usize {
    let mut in_word = false;
    let opens = |byte: &u8| {
        let was_in_word = std::mem::replace(&mut in_word, byte.is_ascii_alphanumeric());
        if in_word {
            !was_in_word
        } else {
            b"([{<>!~+-*/&|^%?:.=`@".contains(byte)
        }
    };
    source.bytes().filter(opens).count()
}

fn parse(source: &str, is_global: &dyn Fn(&str) -> bool) -> Result<Script, Thrown> {
    let allocator = Allocator::default();
    let (javascript, typescript) = (SourceType::script(), SourceType::ts().with_script(true));
    let mut first_error = None;
    for prefix in ["", EXPORT] {
        let (wrapped, shift) = (
            format!("{OPEN}{prefix}{source}{CLOSE}"),
            OPEN.len() + prefix.len(),
        );
        for language in [javascript, typescript] {
            let parsed = Parser::new(&allocator, &wrapped, language).parse();
            let body = body_of(&parsed.program);
            let is_error =
                |d: &&OxcDiagnostic| !body.is_some_and(|body| is_about_module_syntax(d, body));
            if let Some(diagnostic) = parsed.diagnostics.iter().find(is_error) {
                first_error.get_or_insert_with(|| explain(diagnostic, shift));
                continue;
            }
            let Some(body) = body else {
                continue;
            };
            if prefix == EXPORT && !matches!(code_of(body)[..], [only] if exports_function(only)) {
                continue;
            }
            let semantic = SemanticBuilder::new()
                .with_build_nodes(true)
                .build(&parsed.program)
                .semantic;
            if language.is_javascript()
                && semantic
                    .nodes()
                    .iter()
                    .any(|node| typescript::has_modifier(node.kind()))
            {
                continue;
            }
            let mut script = edits::edit(&wrapped, shift, body, semantic.nodes())?;
            if language.is_typescript() {
                let stripped = typescript::strip(&script.edited, typescript);
                script.stripped = Some(
                    stripped
                        .map_err(|(why, at)| refusal(&why, at.map(|at| script.original(at))))?,
                );
            }
            let patterns = semantic
                .nodes()
                .iter()
                .filter_map(|node| node.kind().as_reg_exp_literal());
            script.patterns = patterns
                .map(|p| p.span.start as usize - shift..p.span.end as usize - shift)
                .collect();
            script.call_sites = callees::call_sites(&semantic, shift);
            script.outline = outline::outline(&semantic, body, shift, is_global);
            return Ok(script);
        }
    }
    let error = syntax_error(&allocator, source).or(first_error);
    let (message, offset) = error.unwrap_or(("this is not a function body".into(), None));
    Err(refusal(&message, offset))
}

/// oxc reads `import` and `export` in our wrapper, but reports them. The edits deal with them.
fn is_about_module_syntax(diagnostic: &OxcDiagnostic, body: &FunctionBody) -> bool {
    diagnostic.labels.iter().any(|label| {
        let found = body
            .statements
            .binary_search_by_key(&label.offset(), |statement| statement.span().start);
        found.is_ok_and(|index| body.statements[index].is_module_declaration())
            && label.len() as usize == "export".len()
    })
}

/// The error as it reads without our wrapper, in whichever reading gets furthest.
fn syntax_error(allocator: &Allocator, source: &str) -> Option<(String, Option<usize>)> {
    let options = ParseOptions {
        allow_return_outside_function: true,
        ..ParseOptions::default()
    };
    let (javascript, typescript) = (SourceType::mjs(), SourceType::ts().with_module(true));
    let readings = [(EXPORT, typescript), ("", typescript), ("", javascript)];
    let errors = readings.into_iter().filter_map(|(prefix, language)| {
        let text = format!("{prefix}{source}");
        let parsed = Parser::new(allocator, &text, language)
            .with_options(options)
            .parse();
        parsed
            .diagnostics
            .iter()
            .next()
            .map(|diagnostic| explain(diagnostic, prefix.len()))
    });
    errors.max_by_key(|error| error.1)
}

/// The wrapper's body, unless the source closed it early.
fn body_of<'p, 'a>(program: &'p Program<'a>) -> Option<&'p FunctionBody<'a>> {
    let [Statement::ExpressionStatement(only)] = &program.body[..] else {
        return None;
    };
    let Expression::FunctionExpression(wrapper) = only.expression.without_parentheses() else {
        return None;
    };
    wrapper.body.as_deref()
}
