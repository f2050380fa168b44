//! Finds what a script called, for QuickJS's "not a function", which does not say.
//!
//! The error's position is that of the last name before the call, which may be in its arguments.

use std::ops::Range;

use itertools::Itertools;
use oxc::ast::AstKind;
use oxc::ast::ast::{Argument, Expression};
use oxc::semantic::{NodeId, Semantic};
use oxc::span::{GetSpan, Span};

use crate::clip;

const CALLEE_CHARS: usize = 80;

/// A call or a `new`. Offsets are into the source.
pub(super) struct CallSite {
    whole: Range<usize>,
    callee: Range<usize>,
    /// The last argument that is not a literal.
    last_argument: Range<usize>,
    /// The function that it is in.
    function: Option<NodeId>,
    root: CalleeRoot,
}

/// What the callee starts with.
#[derive(PartialEq)]
enum CalleeRoot {
    Global,
    /// The callee is a function that the script declares.
    Function,
    Other,
}

pub(super) fn call_sites(semantic: &Semantic, shift: usize) -> Vec<CallSite> {
    let range = |span: Span| {
        (span.start as usize).saturating_sub(shift)..(span.end as usize).saturating_sub(shift)
    };
    let (nodes, scoping) = (semantic.nodes(), semantic.scoping());
    let mut sites = Vec::new();
    for node in nodes.iter() {
        let (callee, arguments): (&Expression, &[Argument]) = match node.kind() {
            AstKind::CallExpression(call) => (&call.callee, &call.arguments),
            AstKind::NewExpression(call) => (&call.callee, &call.arguments),
            AstKind::TaggedTemplateExpression(call) => (&call.tag, &[]),
            _ => continue,
        };
        let is_literal =
            |argument: &&Argument| argument.as_expression().is_some_and(Expression::is_literal);
        let last_argument = arguments.iter().rfind(|argument| !is_literal(argument));
        let mut scopes = scoping.scope_ancestors(node.scope_id());
        let function = scopes.find(|&scope| scoping.scope_flags(scope).is_function());
        sites.push(CallSite {
            whole: range(node.kind().span()),
            callee: range(callee.span()),
            last_argument: last_argument.map_or(0..0, |argument| range(argument.span())),
            function: function.map(|scope| scoping.get_node_id(scope)),
            root: root(callee, semantic),
        });
    }
    sites
}

fn root(callee: &Expression, semantic: &Semantic) -> CalleeRoot {
    let mut first = callee;
    while let Expression::StaticMemberExpression(member) = first {
        first = &member.object;
    }
    let Expression::Identifier(name) = first else {
        return CalleeRoot::Other;
    };
    let Some(symbol) = semantic
        .scoping()
        .get_reference(name.reference_id())
        .symbol_id()
    else {
        return CalleeRoot::Global;
    };
    let is_function = match semantic.symbol_declaration(symbol).kind() {
        AstKind::Function(_) | AstKind::Class(_) => true,
        AstKind::VariableDeclarator(variable) => {
            variable.init.as_ref().is_some_and(Expression::is_function)
        }
        _ => false,
    };
    if is_function && std::ptr::eq(first, callee) && !semantic.scoping().symbol_is_mutated(symbol) {
        return CalleeRoot::Function;
    }
    CalleeRoot::Other
}

/// The callees that an error at `offset` can be about, joined with "or". `is_function` judges a path
/// from the global object, such as `JSON.parse`.
pub(super) fn suspects(
    sites: &[CallSite],
    source: &str,
    offset: usize,
    is_function: impl Fn(&str) -> bool,
) -> Option<String> {
    // QuickJS's column is sometimes one too low.
    let covers = |range: &Range<usize>| range.start <= offset + 1 && offset < range.end;
    let around = sites.iter().filter(|site| covers(&site.whole));
    let mut around = around.sorted_by_key(|site| site.whole.len());
    let innermost = around.next()?;
    let outer =
        around.filter(|site| site.function == innermost.function && covers(&site.last_argument));
    let mut names = Vec::new();
    for site in std::iter::once(innermost).chain(outer) {
        let callee = source
            .get(site.callee.clone())?
            .lines()
            .map(str::trim)
            .join("");
        if site.root == CalleeRoot::Other
            || (site.root == CalleeRoot::Global && !is_function(&callee))
        {
            names.push(clip::middle(&callee, CALLEE_CHARS).into_owned());
        }
    }
    (!names.is_empty()).then(|| names.into_iter().unique().take(3).join(" or "))
}
