//! One pass over a script, for whatever casts doubt on what seems to be a mistake.

use std::collections::HashSet;

use oxc::ast::AstKind;
use oxc::ast::ast::{Expression, IdentifierReference, PropertyKey};
use oxc::semantic::{AstNodes, NodeId, Semantic};
use oxc::span::GetSpan;

use crate::engine::source::edits::is_probed;

/// The members of a promise, or of `Promise`, that can keep a rejection from ending a script.
const GUARDS: [&str; 4] = ["catch", "allSettled", "any", "race"];
/// Methods that call their callback before they return, and let its errors through.
pub(super) const ITERATORS: [&str; 10] = [
    "map", "flatMap", "forEach", "filter", "find", "some", "every", "reduce", "sort", "from",
];
pub(super) const CONTINUATIONS: [&str; 3] = ["then", "catch", "finally"];

#[derive(Default)]
pub(super) struct Survey<'a> {
    /// `with`, `eval` or `Function` may define anything.
    pub has_dynamic_scope: bool,
    pub may_change_tools: bool,
    /// Something in the script could handle a rejection.
    pub has_guards: bool,
    /// The script asks what exists, so any of its branches may be meant for another place.
    pub has_feature_tests: bool,
    /// The global object is used in a way that could define any name.
    may_define_globals: bool,
    /// Names that the script tests, assigns, or may declare in a way that the scopes do not show.
    names: HashSet<&'a str>,
    /// Tools that it tests or assigns.
    tools: HashSet<&'a str>,
    /// Strings that could be a name under test.
    strings: HashSet<&'a str>,
    /// Which of `ITERATORS` and `CONTINUATIONS` may also be methods of its own objects.
    methods: HashSet<&'a str>,
}

/// The name in `a.name` or `a["name"]`.
pub(super) fn member_name<'a>(member: AstKind<'a>) -> Option<&'a str> {
    match member {
        AstKind::StaticMemberExpression(member) => Some(member.property.name.as_str()),
        AstKind::ComputedMemberExpression(member) => match &member.expression {
            Expression::StringLiteral(name) => name.value.as_str(),
            _ => None,
        },
        _ => None,
    }
}

/// Whether this is a use of a value that the script does not declare.
fn is_free(name: &IdentifierReference, semantic: &Semantic) -> bool {
    let reference = semantic.scoping().get_reference(name.reference_id());
    reference.symbol_id().is_none() && reference.is_value()
}

/// The member expression whose object this node is.
fn member_of(object: NodeId, nodes: &AstNodes) -> Option<NodeId> {
    let member = nodes.parent_kind(object).as_member_expression_kind()?;
    (member.object().span() == nodes.kind(object).span()).then(|| nodes.parent_id(object))
}

fn may_be_function(value: &Expression) -> bool {
    let is_data = matches!(
        value,
        Expression::ObjectExpression(_)
            | Expression::ArrayExpression(_)
            | Expression::TemplateLiteral(_)
    );
    !is_data && !value.is_literal()
}

fn is_assigned(member: NodeId, nodes: &AstNodes) -> bool {
    let span = nodes.kind(member).span();
    match nodes.parent_kind(member) {
        AstKind::AssignmentExpression(assignment) => assignment.left.span() == span,
        AstKind::ForInStatement(statement) => statement.left.span() == span,
        AstKind::ForOfStatement(statement) => statement.left.span() == span,
        AstKind::UpdateExpression(_)
        | AstKind::ArrayAssignmentTarget(_)
        | AstKind::AssignmentTargetPropertyProperty(_)
        | AstKind::AssignmentTargetWithDefault(_)
        | AstKind::AssignmentTargetRest(_) => true,
        _ => false,
    }
}

impl<'a> Survey<'a> {
    pub fn of(semantic: &Semantic<'a>, is_global: &dyn Fn(&str) -> bool) -> Self {
        let nodes = semantic.nodes();
        let mut survey = Self::default();
        let (mut classes_end, mut tries_end) = (0, 0);
        for (id, node) in nodes.iter_enumerated() {
            match node.kind() {
                AstKind::WithStatement(_) => survey.has_dynamic_scope = true,
                AstKind::TryStatement(statement) => {
                    survey.has_guards = true;
                    tries_end = tries_end.max(statement.block.span.end);
                }
                AstKind::Class(class) => classes_end = classes_end.max(class.span.end),
                // Outside strict code, `this` can be the global object.
                AstKind::ThisExpression(this) if this.span.start >= classes_end => {
                    survey.note_global_object(id, nodes)
                }
                // A function that is declared in a block is also a variable outside it.
                AstKind::Function(function) if function.is_declaration() => {
                    survey
                        .names
                        .extend(function.name().map(|name| name.as_str()));
                }
                AstKind::CallExpression(call) if call.arguments.len() > 1 => {
                    let method = call
                        .callee
                        .as_member_expression()
                        .and_then(|member| member.static_property_name());
                    survey.has_guards |= method.is_some_and(|name| name == "then");
                }
                AstKind::ObjectProperty(property) if may_be_function(&property.value) => {
                    survey.note_member(&property.key)
                }
                AstKind::MethodDefinition(method) => survey.note_member(&method.key),
                AstKind::PropertyDefinition(field) => survey.note_member(&field.key),
                AstKind::ObjectMethodProperty(method) => survey.note_member(&method.key),
                AstKind::StringLiteral(string) if let Some(text) = string.value.as_str() => {
                    survey.note_string(id, text, nodes)
                }
                AstKind::IdentifierReference(name) if is_free(name, semantic) => {
                    // To try a name that does not exist is to ask whether it does.
                    survey.has_feature_tests |=
                        name.span.start < tries_end && !is_global(&name.name);
                    survey.note_free_name(id, name, semantic)
                }
                member => {
                    if let Some(name) = member_name(member) {
                        survey.has_guards |= GUARDS.contains(&name);
                        if is_assigned(id, nodes) {
                            survey.names.insert(name);
                            survey.note_method(name);
                        }
                    }
                }
            }
        }
        survey
    }

    pub fn excuses_name(&self, name: &str) -> bool {
        self.may_define_globals
            || name == "arguments"
            || self.names.contains(name)
            || self.strings.contains(name)
    }

    pub fn excuses_tool(&self, name: &str) -> bool {
        self.tools.contains(name) || self.strings.contains(name)
    }

    pub fn may_define_method(&self, name: &str) -> bool {
        self.methods.contains(name)
    }

    fn note_member(&mut self, key: &PropertyKey<'a>) {
        match key {
            PropertyKey::StaticIdentifier(name) => self.note_method(name.name.as_str()),
            PropertyKey::StaticStringLiteral(name) | PropertyKey::StringLiteral(name)
                if let Some(name) = name.value.as_str() =>
            {
                self.note_method(name)
            }
            _ => {}
        }
    }

    fn note_method(&mut self, name: &'a str) {
        if ITERATORS.contains(&name) || CONTINUATIONS.contains(&name) {
            self.methods.insert(name);
        }
    }

    fn note_string(&mut self, id: NodeId, string: &'a str, nodes: &AstNodes) {
        match nodes.parent_kind(id) {
            AstKind::ObjectProperty(_) => {}
            AstKind::ComputedMemberExpression(member) if member.object.is_specific_id("tools") => {}
            _ => {
                self.strings.insert(string);
            }
        }
    }

    fn note_free_name(
        &mut self,
        id: NodeId,
        name: &IdentifierReference<'a>,
        semantic: &Semantic<'a>,
    ) {
        let (nodes, reference) = (
            semantic.nodes(),
            semantic.scoping().get_reference(name.reference_id()),
        );
        let name = name.name.as_str();
        let mut outside = nodes
            .ancestor_kinds(id)
            .skip_while(|kind| matches!(kind, AstKind::ParenthesizedExpression(_)));
        let is_tested = matches!(outside.next(), Some(AstKind::UnaryExpression(unary))
            if unary.operator.is_typeof() || unary.operator.is_delete());
        self.has_feature_tests |=
            is_tested || name == "ALL_TOOLS" || (name != "inputs" && is_probed(id, nodes));
        if is_tested || reference.flags().is_write_only() {
            self.names.insert(name);
        }
        match name {
            "eval" | "Function" => self.has_dynamic_scope = true,
            "globalThis" => {
                self.has_feature_tests = true;
                self.note_global_object(id, nodes);
            }
            "tools" if reference.is_write() => self.may_change_tools = true,
            "tools" if !is_tested => self.note_tools(id, nodes),
            _ => {}
        }
    }

    fn note_global_object(&mut self, id: NodeId, nodes: &AstNodes<'a>) {
        match member_of(id, nodes).map(|member| member_name(nodes.kind(member))) {
            Some(Some("tools")) => self.may_change_tools = true,
            Some(Some(name)) => {
                self.names.insert(name);
            }
            _ if is_only_inspected(id, nodes) => {}
            _ => self.may_define_globals = true,
        }
    }

    fn note_tools(&mut self, id: NodeId, nodes: &AstNodes<'a>) {
        let Some(member) = member_of(id, nodes) else {
            let is_destructured = matches!(nodes.parent_kind(id), AstKind::VariableDeclarator(variable)
                if variable.id.is_destructuring_pattern());
            self.has_feature_tests |= !is_destructured;
            self.may_change_tools |= !is_destructured && !is_only_inspected(id, nodes);
            return;
        };
        let name = member_name(nodes.kind(member));
        let is_tested = is_probed(id, nodes);
        self.has_feature_tests |= name == Some("tool_search");
        match name {
            Some(name) if is_tested || is_assigned(member, nodes) => {
                self.tools.insert(name);
            }
            None if is_assigned(member, nodes) => self.may_change_tools = true,
            _ => {}
        }
    }
}

/// Whether an object is only asked what it has: by `in`, `typeof`, `Object.keys` and the like.
fn is_only_inspected(object: NodeId, nodes: &AstNodes) -> bool {
    match nodes.parent_kind(object) {
        AstKind::BinaryExpression(_) | AstKind::UnaryExpression(_) | AstKind::ForInStatement(_) => {
            true
        }
        AstKind::CallExpression(call) => {
            let readers = ["keys", "entries", "hasOwn", "getOwnPropertyNames"];
            readers
                .iter()
                .any(|reader| call.callee.is_specific_member_access("Object", reader))
        }
        _ => false,
    }
}
