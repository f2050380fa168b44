//! Follows an error outward from where it would arise, to see whether it ends the script.
//!
//! Whatever is not understood here counts as handled. Each answer is remembered, so a whole script
//! takes linear time.

use std::collections::HashMap;

use oxc::ast::AstKind;
use oxc::ast::ast::{CallExpression, Expression, Statement, TryStatement};
use oxc::semantic::{AstNodes, NodeId, Scoping, Semantic, SymbolId};
use oxc::span::{GetSpan, Span};

use super::literal::initial_value;
use super::survey::{CONTINUATIONS, ITERATORS, Survey};

/// How many operators and variables are followed in a condition.
const CONSTANT_DEPTH: usize = 4;

/// What is asked about a node.
#[derive(Clone, Copy)]
enum FlowQuery {
    /// It throws.
    Throws,
    /// Its value is a promise that rejects, or an array with one.
    Rejects,
    /// Its value is a function that throws.
    CallThrows,
    /// Its value is a function whose promise rejects.
    CallRejects,
}

/// The functions that are called though the script does not say so.
#[derive(Clone, Copy)]
pub(super) struct Top {
    /// The function that the script is the body of.
    pub wrapper: Span,
    /// The function that the script consists of, if it does.
    pub lone_function: Option<Span>,
}

pub(super) struct Flow<'s, 'a> {
    nodes: &'s AstNodes<'a>,
    scoping: &'s Scoping,
    survey: &'s Survey<'a>,
    top: Top,
    /// By node and question.
    answers: Vec<[Option<bool>; 4]>,
    /// By block, where its statements stop being sure to run.
    dead_from: HashMap<NodeId, u32>,
}

impl<'s, 'a> Flow<'s, 'a> {
    pub fn new(semantic: &'s Semantic<'a>, survey: &'s Survey<'a>, top: Top) -> Self {
        Self {
            nodes: semantic.nodes(),
            scoping: semantic.scoping(),
            survey,
            top,
            answers: vec![[None; 4]; semantic.nodes().len()],
            dead_from: HashMap::new(),
        }
    }

    /// Whether `node` can be reached, and nothing would catch what it throws.
    pub fn throw_escapes(&mut self, node: NodeId) -> bool {
        self.escapes(node, FlowQuery::Throws)
    }

    /// Whether nothing would handle the rejection of the promise that `node` gives.
    pub fn rejection_escapes(&mut self, node: NodeId) -> bool {
        self.throw_escapes(node)
            && (!self.survey.has_guards || self.escapes(node, FlowQuery::Rejects))
    }

    fn escapes(&mut self, node: NodeId, question: FlowQuery) -> bool {
        let slot = &mut self.answers[node.index()][question as usize];
        if let Some(answer) = *slot {
            return answer;
        }
        // A function that calls itself is no reason for it to be called.
        *slot = Some(false);
        let answer = stacker::maybe_grow(64 << 10, 1 << 20, || match question {
            FlowQuery::Throws => self.follow_throw(node),
            FlowQuery::Rejects => self.follow_promise(node),
            FlowQuery::CallThrows | FlowQuery::CallRejects => self.follow_function(node, question),
        });
        self.answers[node.index()][question as usize] = Some(answer);
        answer
    }

    fn follow_throw(&mut self, node: NodeId) -> bool {
        let (parent, span) = (self.nodes.parent_id(node), self.nodes.kind(node).span());
        let condition = match self.nodes.kind(parent) {
            AstKind::Program(_) => return true,
            AstKind::Function(_) | AstKind::ArrowFunctionExpression(_) => {
                let is_parameter = matches!(self.nodes.kind(node), AstKind::FormalParameters(_));
                return !is_parameter && self.leaves_function(parent, FlowQuery::CallThrows);
            }
            AstKind::TryStatement(statement)
                if statement.block.span == span && may_handle(statement) =>
            {
                return false;
            }
            AstKind::AssignmentExpression(assignment) if assignment.operator.is_logical() => {
                return false;
            }
            AstKind::Class(_)
            | AstKind::ChainExpression(_)
            | AstKind::AssignmentPattern(_)
            | AstKind::AssignmentTargetWithDefault(_)
            | AstKind::AssignmentTargetPropertyIdentifier(_)
            | AstKind::TSEnumMember(_) => return false,
            AstKind::FunctionBody(body)
                if span.start >= self.dead_from(parent, &body.statements) =>
            {
                return false;
            }
            AstKind::BlockStatement(block) if span.start >= self.dead_from(parent, &block.body) => {
                return false;
            }
            AstKind::SwitchCase(case) if span.start >= self.dead_from(parent, &case.consequent) => {
                return false;
            }
            AstKind::ForInStatement(statement) if is_empty(&statement.right) => return false,
            AstKind::ForOfStatement(statement) if is_empty(&statement.right) => return false,
            AstKind::IfStatement(statement) => {
                let is_consequent = statement.consequent.span() == span;
                let is_taken = self.truth(&statement.test, CONSTANT_DEPTH) == Some(is_consequent);
                (!is_taken).then_some(&statement.test)
            }
            AstKind::ConditionalExpression(expression) => Some(&expression.test),
            AstKind::LogicalExpression(expression) => Some(&expression.left),
            AstKind::SwitchStatement(statement) => Some(&statement.discriminant),
            AstKind::WhileStatement(statement) if !is_true(&statement.test) => {
                Some(&statement.test)
            }
            AstKind::ForStatement(statement) => statement.test.as_ref(),
            _ => None,
        };
        let may_be_skipped = condition.is_some_and(|test| {
            test.span().end <= span.start
                && (self.survey.has_feature_tests || self.is_constant(test, CONSTANT_DEPTH))
        });
        !may_be_skipped && self.throw_escapes(parent)
    }

    /// The value of a switch that is plainly on or off.
    fn truth(&self, test: &Expression, depth: usize) -> Option<bool> {
        let depth = depth.checked_sub(1)?;
        match test.get_inner_expression() {
            Expression::BooleanLiteral(literal) => Some(literal.value),
            Expression::UnaryExpression(unary) if unary.operator.is_not() => {
                self.truth(&unary.argument, depth).map(|truth| !truth)
            }
            Expression::Identifier(name) => {
                self.truth(initial_value(self.nodes, self.scoping, name)?, depth)
            }
            _ => None,
        }
    }

    /// A branch on a constant is a switch that the author has set.
    fn is_constant(&self, test: &Expression, depth: usize) -> bool {
        match test.get_inner_expression() {
            _ if depth == 0 => false,
            Expression::UnaryExpression(unary) => self.is_constant(&unary.argument, depth - 1),
            Expression::BinaryExpression(binary) => {
                self.is_constant(&binary.left, depth - 1)
                    && self.is_constant(&binary.right, depth - 1)
            }
            Expression::LogicalExpression(logical) => {
                self.is_constant(&logical.left, depth - 1)
                    || self.is_constant(&logical.right, depth - 1)
            }
            Expression::Identifier(name) => {
                let value = initial_value(self.nodes, self.scoping, name);
                name.name == "undefined"
                    || value.is_some_and(|value| self.is_constant(value, depth - 1))
            }
            other => other.is_literal(),
        }
    }

    fn dead_from(&mut self, block: NodeId, statements: &[Statement]) -> u32 {
        if statements.len() < 2 {
            return u32::MAX;
        }
        let may_leave = |statement: &&Statement| match statement {
            Statement::IfStatement(branch) => {
                self.survey.has_feature_tests && leaves(&branch.consequent)
            }
            other => leaves(other),
        };
        let first = || {
            statements
                .iter()
                .find(may_leave)
                .map_or(u32::MAX, |statement| statement.span().end)
        };
        *self.dead_from.entry(block).or_insert_with(first)
    }

    /// For an error that leaves `function`, by a throw or in the promise that it returns.
    fn leaves_function(&mut self, function: NodeId, question: FlowQuery) -> bool {
        match self.nodes.kind(function) {
            AstKind::Function(declared) if declared.generator => false,
            AstKind::Function(declared) if declared.r#async => {
                self.escapes(function, FlowQuery::CallRejects)
            }
            AstKind::ArrowFunctionExpression(arrow) if arrow.r#async => {
                self.escapes(function, FlowQuery::CallRejects)
            }
            _ => self.escapes(function, question),
        }
    }

    fn follow_function(&mut self, node: NodeId, question: FlowQuery) -> bool {
        let (parent, span) = (self.nodes.parent_id(node), self.nodes.kind(node).span());
        if span == self.top.wrapper || Some(span) == self.top.lone_function {
            return true;
        }
        if let AstKind::Function(function) = self.nodes.kind(node)
            && function.is_declaration()
        {
            let is_exported = matches!(
                self.nodes.kind(parent),
                AstKind::ExportDefaultDeclaration(_)
            );
            return is_exported
                || self.follow_calls(function.id.as_ref().map(|id| id.symbol_id()), question);
        }
        match self.nodes.kind(parent) {
            AstKind::ParenthesizedExpression(_) => self.escapes(parent, question),
            AstKind::ExportDefaultDeclaration(_) => true,
            AstKind::VariableDeclarator(variable) => {
                let symbol = variable
                    .id
                    .get_binding_identifier()
                    .map(|id| id.symbol_id());
                self.follow_calls(symbol, question)
            }
            AstKind::CallExpression(call)
                if call.callee.span() == span || self.is_built_in(call, &ITERATORS) =>
            {
                match question {
                    FlowQuery::CallThrows => self.throw_escapes(parent),
                    _ => self.rejection_escapes(parent),
                }
            }
            AstKind::CallExpression(call) if self.is_built_in(call, &CONTINUATIONS) => {
                self.rejection_escapes(parent)
            }
            _ => false,
        }
    }

    /// Whether `call` is of one of these methods, and the script has none of its own by that name.
    fn is_built_in(&self, call: &CallExpression, methods: &[&str]) -> bool {
        let member = call.callee.as_member_expression();
        let Some(name) = member.and_then(|member| member.static_property_name()?.as_str()) else {
            return false;
        };
        methods.contains(&name) && !self.survey.may_define_method(name)
    }

    /// For a function with a name.
    fn follow_calls(&mut self, symbol: Option<SymbolId>, question: FlowQuery) -> bool {
        let Some(uses) = self.uses(symbol) else {
            return false;
        };
        uses.into_iter()
            .any(|reference| self.escapes(reference, question))
    }

    /// Where a variable is read, unless it is ever given another value.
    fn uses(&self, symbol: Option<SymbolId>) -> Option<Vec<NodeId>> {
        let symbol = symbol?;
        if self.scoping.symbol_is_mutated(symbol)
            || !self.scoping.symbol_redeclarations(symbol).is_empty()
        {
            return None;
        }
        Some(
            self.scoping
                .get_resolved_references(symbol)
                .map(|reference| reference.node_id())
                .collect(),
        )
    }

    fn follow_promise(&mut self, node: NodeId) -> bool {
        let parent = self.nodes.parent_id(node);
        match self.nodes.kind(parent) {
            AstKind::AwaitExpression(_) => true,
            AstKind::ParenthesizedExpression(_)
            | AstKind::ArrayExpression(_)
            | AstKind::SpreadElement(_) => self.escapes(parent, FlowQuery::Rejects),
            AstKind::CallExpression(call)
                if call.callee.is_specific_member_access("Promise", "all") =>
            {
                self.escapes(parent, FlowQuery::Rejects)
            }
            AstKind::StaticMemberExpression(_) => match self.nodes.parent_kind(parent) {
                AstKind::CallExpression(call)
                    if call.arguments.len() == 1
                        && self.is_built_in(call, &["then", "finally"]) =>
                {
                    self.escapes(self.nodes.parent_id(parent), FlowQuery::Rejects)
                }
                _ => false,
            },
            AstKind::ArrowFunctionExpression(_) => {
                self.leaves_function(parent, FlowQuery::CallRejects)
            }
            AstKind::ExpressionStatement(_) => true,
            AstKind::ReturnStatement(_) => {
                let function = self
                    .nodes
                    .ancestor_ids(parent)
                    .find(|&id| self.nodes.kind(id).is_function_like());
                function
                    .is_some_and(|function| self.leaves_function(function, FlowQuery::CallRejects))
            }
            AstKind::VariableDeclarator(variable) => {
                let uses = self.uses(
                    variable
                        .id
                        .get_binding_identifier()
                        .map(|id| id.symbol_id()),
                );
                uses.is_some_and(|uses| {
                    uses.into_iter()
                        .all(|reference| self.rejection_escapes(reference))
                })
            }
            _ => false,
        }
    }
}

/// A `finally` that does more than evaluate expressions may drop the error.
fn may_handle(statement: &TryStatement) -> bool {
    let is_plain =
        |step: &Statement| matches!(step, Statement::ExpressionStatement(_)) && !leaves(step);
    let finalizer = statement.finalizer.as_ref();
    statement.handler.is_some() || finalizer.is_some_and(|block| !block.body.iter().all(is_plain))
}

fn is_empty(items: &Expression) -> bool {
    match items {
        Expression::ArrayExpression(array) => array.elements.is_empty(),
        Expression::ObjectExpression(object) => object.properties.is_empty(),
        other => other.is_null_or_undefined(),
    }
}

fn is_true(test: &Expression) -> bool {
    matches!(test, Expression::BooleanLiteral(literal) if literal.value)
}

/// Whether a statement ends in a way out of the block that it is in.
fn leaves(statement: &Statement) -> bool {
    match statement {
        Statement::ReturnStatement(_)
        | Statement::ThrowStatement(_)
        | Statement::BreakStatement(_)
        | Statement::ContinueStatement(_) => true,
        Statement::ExpressionStatement(statement) => {
            matches!(&statement.expression, Expression::CallExpression(call) if call.callee.is_specific_id("exit"))
        }
        // Only one level, so that nested blocks take linear time.
        Statement::BlockStatement(block) => {
            let last = block.body.last();
            last.is_some_and(|last| !matches!(last, Statement::BlockStatement(_)) && leaves(last))
        }
        _ => false,
    }
}
