//! A call's arguments as JSON, with a mark in place of each part that is not literal.

use oxc::ast::AstKind;
use oxc::ast::ast::{
    ArrayExpression, Expression, IdentifierReference, ObjectExpression, ObjectPropertyKind,
};
use oxc::semantic::{AstNodes, Scoping, Semantic};
use serde_json::{Map, Value};

use crate::integer;
use crate::sketch::Gap;

/// What is nested deeper than this is not looked at.
const DEPTH: usize = 32;

pub(super) fn sketch(semantic: &Semantic, args: &Expression) -> String {
    value(semantic, args, DEPTH).to_string()
}

/// What a variable starts as, if it is never given another value.
pub(super) fn initial_value<'a>(
    nodes: &AstNodes<'a>,
    scoping: &Scoping,
    name: &IdentifierReference,
) -> Option<&'a Expression<'a>> {
    let symbol = scoping.get_reference(name.reference_id()).symbol_id()?;
    let AstKind::VariableDeclarator(variable) = nodes.kind(scoping.symbol_declaration(symbol))
    else {
        return None;
    };
    if !variable.id.is_binding_identifier() || scoping.symbol_is_mutated(symbol) {
        return None;
    }
    variable.init.as_ref()
}

fn value(semantic: &Semantic, expression: &Expression, depth: usize) -> Value {
    let expression = expression.get_inner_expression();
    let literal = match expression {
        Expression::NullLiteral(_) => Some(Value::Null),
        Expression::BooleanLiteral(boolean) => Some(boolean.value.into()),
        Expression::NumericLiteral(number) => self::number(number.value),
        Expression::UnaryExpression(unary) if unary.operator.as_str() == "-" => {
            match &unary.argument {
                Expression::NumericLiteral(number) => self::number(-number.value),
                _ => None,
            }
        }
        // A text with a lone surrogate has no `str`.
        Expression::StringLiteral(string) => string.value.as_str().map(Into::into),
        Expression::TemplateLiteral(template) => template
            .single_quasi()
            .and_then(|text| text.as_str())
            .map(Into::into),
        Expression::ArrayExpression(items) if depth > 0 => array(semantic, items, depth - 1),
        Expression::ObjectExpression(members) if depth > 0 => object(semantic, members, depth - 1),
        _ => None,
    };
    literal.unwrap_or_else(|| gap(semantic, expression).mark())
}

fn gap(semantic: &Semantic, expression: &Expression) -> Gap {
    let expression = match expression {
        Expression::Identifier(name) => initial_value(semantic.nodes(), semantic.scoping(), name),
        other => Some(other),
    };
    match expression.map(Expression::get_inner_expression) {
        Some(
            Expression::TemplateLiteral(_)
            | Expression::BinaryExpression(_)
            | Expression::ArrayExpression(_),
        ) => Gap::Value,
        Some(other) if other.is_literal() => Gap::Value,
        _ => Gap::MaybeAbsent,
    }
}

/// `None` if a tool might get other digits than this would show.
fn number(number: f64) -> Option<Value> {
    if !number.is_finite() {
        return None;
    }
    if number.fract() != 0.0 {
        return Some(number.into());
    }
    let whole = number as i64;
    integer::prints_back(whole.into()).then(|| whole.into())
}

fn array(semantic: &Semantic, array: &ArrayExpression, depth: usize) -> Option<Value> {
    let items = array
        .elements
        .iter()
        .map(|item| Some(value(semantic, item.as_expression()?, depth)));
    items.collect()
}

fn object(semantic: &Semantic, object: &ObjectExpression, depth: usize) -> Option<Value> {
    let mut members = Map::new();
    for property in &object.properties {
        let named = match property {
            ObjectPropertyKind::ObjectProperty(property) if !property.key.is_expression() => {
                let name = property
                    .key
                    .static_name()
                    .and_then(|name| name.into_cow_str());
                name.zip(Some(&property.value))
            }
            _ => None,
        };
        let Some((name, member)) = named else {
            // It may replace any member before it, and add any other.
            members = Gap::more_members();
            continue;
        };
        if name == "toJSON" || name == "__proto__" || name == Gap::KEY {
            return None;
        }
        members.insert(name.into_owned(), value(semantic, member, depth));
    }
    Some(members.into())
}
