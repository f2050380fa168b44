//! The edits that make a parsed script do what its author meant.
//!
//! Whatever is taken out is overwritten with spaces, so only insertions move anything.

use std::collections::HashSet;

use oxc::ast::AstKind;
use oxc::ast::ast::{
    BindingIdentifier, BindingPattern, Declaration, ExportDefaultDeclarationKind as Exported,
    ForStatementInit, FunctionBody, Statement,
};
use oxc::semantic::{AstNodes, NodeId};
use oxc::span::{GetSpan, Span};

use super::blanking::blank;
use super::{Script, refusal};
use crate::protocol::Thrown;

/// Two globals of the prelude.
const REACHED_LAST: &str = "$toolscript$last";
const PROBE: &str = "$toolscript$probe";
const MAIN: &str = "$toolscript$main";
const LOOP_BODY: &str = "$toolscript$body";

fn is_function(statement: &Statement) -> bool {
    matches!(statement, Statement::ExpressionStatement(s) if s.expression.without_parentheses().is_function())
}

pub(super) fn exports_function(statement: &Statement) -> bool {
    matches!(statement, Statement::ExportDefaultDeclaration(e) if matches!(e.declaration, Exported::FunctionDeclaration(_)))
}

pub(super) fn declaration_of<'s, 'a>(statement: &'s Statement<'a>) -> Option<&'s Declaration<'a>> {
    match statement {
        Statement::ExportDeclaration(export) => Some(&export.declaration),
        _ => statement.as_declaration(),
    }
}

/// The statements that do something when the script runs.
pub(super) fn code_of<'b, 'a>(body: &'b FunctionBody<'a>) -> Vec<&'b Statement<'a>> {
    let is_code = |statement: &&Statement| match statement {
        Statement::EmptyStatement(_)
        | Statement::ImportDeclaration(_)
        | Statement::ExportNamedDeclaration(_) => false,
        _ => !declaration_of(statement)
            .is_some_and(|declaration| declaration.is_type() || declaration.declare()),
    };
    body.statements.iter().filter(is_code).collect()
}

/// Whether the script is only a function, which is then called.
pub(super) fn is_one_function(body: &FunctionBody) -> bool {
    matches!(code_of(body)[..], [only] if is_function(only) || declaration_of(only).and_then(function_name).is_some())
}

/// Whether one of `statements` uses `name` as it runs, and not just in a function that it declares.
fn uses(statements: &[&Statement], name: &str, nodes: &AstNodes) -> bool {
    let runs = |s: &Statement| {
        !matches!(s, Statement::ExportDefaultDeclaration(_))
            && declaration_of(s).and_then(function_name).is_none()
    };
    nodes.iter().any(|node| {
        matches!(node.kind(), AstKind::IdentifierReference(id) if id.name == name
            && statements.iter().any(|s| s.span().contains_inclusive(id.span) && runs(s)))
    })
}

/// The argument for a script's function, the first to start after `from`, if it asks for `tools`
/// or for `{tools, …}`.
fn argument(from: u32, nodes: &AstNodes) -> &'static str {
    let parameters = nodes
        .iter()
        .filter_map(|node| node.kind().as_formal_parameters())
        .find(|p| p.span.start >= from);
    match parameters
        .and_then(|parameters| parameters.items.first())
        .map(|first| &first.pattern)
    {
        Some(BindingPattern::BindingIdentifier(id)) if id.name == "tools" => "globalThis.tools",
        Some(BindingPattern::ObjectPattern(o))
            if o.properties.iter().any(|p| p.key.is_specific_id("tools")) =>
        {
            "globalThis"
        }
        _ => "",
    }
}

/// The `for (let …;;)` loop that a `continue` goes on with, and its body.
fn continued_loop(
    statement: NodeId,
    label: Option<&str>,
    nodes: &AstNodes,
) -> Option<(NodeId, Span)> {
    let is_target = |id: &NodeId| {
        let mut labels = nodes
            .ancestor_kinds(*id)
            .map_while(|kind| kind.as_labeled_statement());
        nodes.kind(*id).is_iteration_statement()
            && label.is_none_or(|label| labels.any(|l| l.label.name == label))
    };
    let id = nodes.ancestor_ids(statement).find(is_target)?;
    let target = nodes.kind(id).as_for_statement()?;
    matches!(&target.init, Some(ForStatementInit::VariableDeclaration(variables)) if variables.kind.is_lexical())
        .then(|| (id, target.body.span()))
}

/// Whether `object` is that of a member whose value is only tested: by `typeof`, `!`, `if`, `?`, `?.()` or
/// a logical operator.
pub(super) fn is_probed(object: NodeId, nodes: &AstNodes) -> bool {
    let member = nodes.parent_id(object);
    let span = nodes.kind(member).span();
    nodes.kind(member).is_member_expression_kind()
        && span.start == nodes.kind(object).span().start
        && match nodes.parent_kind(member) {
            AstKind::UnaryExpression(unary) => {
                unary.operator.is_typeof() || unary.operator.is_not()
            }
            AstKind::IfStatement(_) => true,
            AstKind::CallExpression(call) => call.optional && call.callee.span() == span,
            AstKind::ConditionalExpression(conditional) => conditional.test.span() == span,
            AstKind::LogicalExpression(logical) => {
                logical.left.span() == span || logical.operator.is_and()
            }
            _ => false,
        }
}

/// The name of the one function that `declaration` declares.
fn function_name(declaration: &Declaration) -> Option<String> {
    Some(function_binding(declaration)?.name.to_string())
}

pub(super) fn function_binding<'d, 'a>(
    declaration: &'d Declaration<'a>,
) -> Option<&'d BindingIdentifier<'a>> {
    match declaration {
        Declaration::FunctionDeclaration(function) => function.id.as_ref(),
        Declaration::VariableDeclaration(variables) => {
            let [only] = &variables.declarations[..] else {
                return None;
            };
            only.init
                .as_ref()
                .filter(|init| init.without_parentheses().is_function())?;
            only.id.get_binding_identifier()
        }
        _ => None,
    }
}

/// `text` is the source in its wrapper, of which `shift` bytes come before the source.
pub(super) fn edit(
    text: &str,
    shift: usize,
    body: &FunctionBody,
    nodes: &AstNodes,
) -> Result<Script, Thrown> {
    let mut edits = Edits {
        text: text.to_owned(),
        shift,
        inserts: Vec::new(),
    };
    edits.shape(body, nodes)?;
    edits.suit_engine(nodes)?;
    Ok(edits.apply())
}

struct Edits {
    text: String,
    shift: usize,
    inserts: Vec<(u32, String)>,
}

impl Edits {
    /// Leaves a semicolon, so that the statements on either side stay apart.
    fn blank(&mut self, start: u32, end: u32) {
        blank(&mut self.text, start as usize..end as usize);
        self.text
            .replace_range(start as usize..=start as usize, ";");
    }

    fn surround(&mut self, span: Span, before: &str, after: &str) {
        self.inserts
            .extend([(span.start, before.into()), (span.end, after.into())]);
    }

    /// Makes the body return its last expression, or call the function that it consists of.
    fn shape(&mut self, body: &FunctionBody, nodes: &AstNodes) -> Result<(), Thrown> {
        let mut main = None;
        for statement in &body.statements {
            main = self.remove_module_syntax(statement)?.or(main);
        }
        let statements = code_of(body);
        let name_of = |statement: &Statement| declaration_of(statement).and_then(function_name);
        let declared = if let [only] = statements[..] {
            name_of(only)
        } else {
            None
        };
        let last = statements
            .iter()
            .rfind(|s| !matches!(s, Statement::FunctionDeclaration(_)));
        let value = match last {
            Some(Statement::ExpressionStatement(last)) => Some(last.expression.span()),
            None => body
                .directives
                .last()
                .filter(|d| d.directive != "use strict")
                .map(|d| d.expression.span),
            _ => None,
        };
        let declaration = |name: &str| {
            let named = statements
                .iter()
                .find(|s| name_of(s).as_deref() == Some(name));
            named.or_else(|| statements.iter().find(|s| exports_function(s)))
        };
        // A script that calls its own default export needs no second call.
        let main =
            main.filter(|name| declaration(name).is_none() || !uses(&statements, name, nodes));
        if let Some(name) = main.or(declared) {
            let exported = statements
                .iter()
                .find(|s| matches!(s, Statement::ExportDefaultDeclaration(_)));
            let function = declaration(&name).or(exported);
            let argument = function.map_or("", |function| argument(function.span().start, nodes));
            let call =
                format!("\n;return await(typeof {name}==\"function\"?{name}({argument}):{name})");
            self.inserts.push((body.span.end - 1, call));
        } else if let Some(span) = value {
            match statements[..] {
                [only] if is_function(only) => self.surround(
                    span,
                    ";return await(",
                    &format!(")({})", argument(span.start, nodes)),
                ),
                _ => self.surround(span, &format!(";return await({REACHED_LAST}(),"), ")"),
            }
        }
        Ok(())
    }

    /// Edits single nodes: where QuickJS is wrong, where a tool is probed, and what nothing here translates.
    fn suit_engine(&mut self, nodes: &AstNodes) -> Result<(), Thrown> {
        let mut labelled = HashSet::new();
        for (id, node) in nodes.iter_enumerated() {
            let span = node.kind().span();
            match node.kind() {
                // After `continue`, closures would share the loop's variables with the next turn.
                // Leaving the body by `break` gives each turn its own.
                AstKind::ContinueStatement(statement) => {
                    let label = statement.label.as_ref().map(|label| label.name.as_str());
                    let Some((target, body)) = continued_loop(id, label, nodes) else {
                        continue;
                    };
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
                        && variables
                            .declarations
                            .iter()
                            .any(|variable| variable.id.is_destructuring_pattern())
                        && matches!(
                            nodes.parent_kind(id),
                            AstKind::FunctionBody(_)
                                | AstKind::BlockStatement(_)
                                | AstKind::SwitchCase(_)
                        ) =>
                {
                    self.inserts.push((span.start, "0;".into()));
                }
                // Reading an unknown tool throws, but not where the script only asks whether it is there.
                AstKind::IdentifierReference(name)
                    if name.name == "tools" && is_probed(id, nodes) =>
                {
                    self.surround(span, &format!("{PROBE}("), ")");
                }
                AstKind::TSNamespaceDeclaration(namespace) if !namespace.declare => {
                    return Err(
                        self.refusal("a script cannot have namespaces: use an object", span)
                    );
                }
                AstKind::Decorator(_) => {
                    return Err(self.refusal("a script cannot have decorators", span));
                }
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
            Statement::ExportDeclaration(export) => {
                self.blank(span.start, export.declaration.span().start)
            }
            Statement::ExportNamedDeclaration(export) => {
                self.blank(span.start, span.end);
                let default = export
                    .specifiers
                    .iter()
                    .find(|specifier| specifier.exported.name() == "default");
                return Ok(default.map(|specifier| specifier.local.name().to_string()));
            }
            Statement::ImportDeclaration(import) if import.import_kind.is_type() => {
                self.blank(span.start, span.end)
            }
            _ if statement.is_module_declaration() => {
                return Err(self.refusal("a script cannot import modules", span));
            }
            _ => {}
        }
        Ok(None)
    }

    fn apply(mut self) -> Script {
        self.inserts.sort_by_key(|&(at, _)| at);
        let mut script = Script {
            insertions: vec![(0, self.shift)],
            ..Script::default()
        };
        let mut copied = 0;
        for (at, insert) in &self.inserts {
            let at = *at as usize;
            script.edited += &self.text[copied..at];
            copied = at;
            script.insertions.push((script.edited.len(), insert.len()));
            script.edited += insert;
        }
        script.edited += &self.text[copied..];
        script
    }
}
