//! What a script asks of the world that only the host can judge: its tools and their literal
//! arguments, and the names that it does not define. What the script guards is left out.

mod flow;
mod literal;
mod survey;

use oxc::ast::AstKind;
use oxc::ast::ast::{Argument, CallExpression, FunctionBody};
use oxc::semantic::{NodeId, ReferenceId, Semantic};
use oxc::span::GetSpan;

use self::flow::{Flow, Top};
use self::survey::{Survey, member_name};
use super::edits;
use crate::protocol::{Outline, ToolUse, UncalledFunction, UndefinedName};

/// The members of `tools` that the language itself reads, or that every object has.
const NOT_TOOLS: [&str; 14] = [
    "then",
    "toJSON",
    "constructor",
    "hasOwnProperty",
    "isPrototypeOf",
    "propertyIsEnumerable",
    "toString",
    "valueOf",
    "toLocaleString",
    "__proto__",
    "__defineGetter__",
    "__defineSetter__",
    "__lookupGetter__",
    "__lookupSetter__",
];

/// `shift` bytes come before the source in the text that was parsed.
pub(super) fn outline(
    semantic: &Semantic,
    body: &FunctionBody,
    shift: usize,
    is_global: &dyn Fn(&str) -> bool,
) -> Outline {
    let (nodes, scoping) = (semantic.nodes(), semantic.scoping());
    let survey = Survey::of(semantic, is_global);
    let mut outline = Outline::default();
    if survey.has_dynamic_scope {
        return outline;
    }
    let mut functions = nodes
        .iter()
        .map(|node| node.kind())
        .filter(|kind| kind.is_function_like());
    let wrapper = functions
        .next()
        .map(|wrapper| wrapper.span())
        .unwrap_or_default();
    let mut top = Top {
        wrapper,
        lone_function: None,
    };
    if edits::is_one_function(body) {
        top.lone_function = functions.next().map(|first| first.span());
    } else {
        outline.uncalled = uncalled(semantic, body);
    }
    let mut flow = Flow::new(semantic, &survey, top);
    let offset = |node: NodeId| (nodes.kind(node).span().start as usize).saturating_sub(shift);
    for (name, references) in scoping.root_unresolved_references() {
        let name = name.as_str();
        let references = references.iter().map(|&id| scoping.get_reference(id));
        let reads = references
            .filter(|reference| reference.is_value())
            .map(|reference| reference.node_id());
        if name == "tools" && !survey.may_change_tools {
            for member in reads.map(|object| nodes.parent_id(object)) {
                if let Some(tool) = member_name(nodes.kind(member))
                    && !NOT_TOOLS.contains(&tool)
                    && !survey.excuses_tool(tool)
                    && flow.throw_escapes(member)
                {
                    let call =
                        called(semantic, member).filter(|(call, _)| flow.rejection_escapes(*call));
                    outline.tools.push(ToolUse {
                        name: tool.to_owned(),
                        offset: offset(member),
                        args: call.and_then(|(_, call)| arguments(semantic, call)),
                    });
                }
            }
        } else if !survey.excuses_name(name) && !is_global(name) {
            let first = reads
                .filter(|&read| flow.throw_escapes(read))
                .map(offset)
                .min();
            outline.names.extend(first.map(|offset| UndefinedName {
                name: name.to_owned(),
                offset,
            }));
        }
    }
    outline
}

fn uncalled(semantic: &Semantic, body: &FunctionBody) -> Vec<UncalledFunction> {
    let (nodes, scoping) = (semantic.nodes(), semantic.scoping());
    let place = |reference: ReferenceId| {
        nodes
            .kind(scoping.get_reference(reference).node_id())
            .span()
    };
    let mut uncalled = Vec::new();
    for statement in &body.statements {
        let Some(function) = edits::declaration_of(statement).and_then(edits::function_binding)
        else {
            continue;
        };
        let is_inside =
            |reference: &ReferenceId| statement.span().contains_inclusive(place(*reference));
        if scoping
            .get_resolved_reference_ids(function.symbol_id())
            .iter()
            .all(is_inside)
        {
            let text = statement.span().source_text(semantic.source_text());
            uncalled.push(UncalledFunction {
                name: function.name.to_string(),
                uses_tools: text.contains("tools"),
            });
        }
    }
    uncalled
}

/// The call whose callee `member` is.
fn called<'a>(semantic: &Semantic<'a>, member: NodeId) -> Option<(NodeId, &'a CallExpression<'a>)> {
    let nodes = semantic.nodes();
    let AstKind::CallExpression(call) = nodes.parent_kind(member) else {
        return None;
    };
    (call.callee.span() == nodes.kind(member).span()).then(|| (nodes.parent_id(member), call))
}

fn arguments(semantic: &Semantic, call: &CallExpression) -> Option<String> {
    match call.arguments.first() {
        None => Some("{}".into()),
        Some(Argument::SpreadElement(_)) => None,
        Some(first) => Some(literal::sketch(semantic, first.as_expression()?)),
    }
}
