//! TypeScript to JavaScript, with a map back.

use std::path::Path;

use oxc::allocator::Allocator;
use oxc::ast::AstKind;
use oxc::codegen::{Codegen, CodegenOptions};
use oxc::diagnostics::OxcDiagnostic;
use oxc::parser::Parser;
use oxc::semantic::SemanticBuilder;
use oxc::span::SourceType;
use oxc::transformer::{TransformOptions, Transformer};

use super::script::line_start;

/// A line and a column in UTF-16 units, both from 0.
type Place = (u32, u32);

pub(super) struct Stripped {
    pub code: String,
    /// Places in `code`, in order, each with the place that it came from.
    origins: Vec<(Place, Place)>,
}

/// A diagnostic's message, and its offset from `start`.
pub(super) fn explain(diagnostic: &OxcDiagnostic, start: usize) -> (String, Option<usize>) {
    let offsets = diagnostic
        .labels
        .iter()
        .map(|label| (label.offset() as usize).saturating_sub(start));
    (diagnostic.message.to_string(), offsets.max())
}

/// oxc takes a class member's TypeScript modifiers for JavaScript too.
pub(super) fn has_modifier(node: AstKind) -> bool {
    match node {
        AstKind::PropertyDefinition(field) => {
            field.accessibility.is_some()
                || field.readonly
                || field.declare
                || field.r#override
                || field.optional
        }
        AstKind::MethodDefinition(method) => {
            method.accessibility.is_some() || method.r#override || method.optional
        }
        _ => false,
    }
}

pub(super) fn strip(
    source: &str,
    language: SourceType,
) -> Result<Stripped, (String, Option<usize>)> {
    let (allocator, path) = (Allocator::default(), Path::new("script.ts"));
    let mut program = Parser::new(&allocator, source, language).parse().program;
    let scoping = SemanticBuilder::new()
        .with_enum_eval(true)
        .build(&program)
        .semantic
        .into_scoping();
    let transformed = Transformer::new(&allocator, path, &TransformOptions::default())
        .build_with_scoping(scoping, &mut program);
    if let Some(diagnostic) = transformed.diagnostics.iter().next() {
        return Err(explain(diagnostic, 0));
    }
    // Indentation would make the output quadratic in the depth of nesting.
    let options = CodegenOptions {
        source_map_path: Some(path.into()),
        indent_width: 0,
        ..CodegenOptions::default()
    };
    let generated = Codegen::new().with_options(options).build(&program);
    let tokens = generated.map.iter().flat_map(|map| map.get_tokens());
    let origins = tokens.map(|t| {
        (
            (t.get_dst_line(), t.get_dst_col()),
            (t.get_src_line(), t.get_src_col()),
        )
    });
    Ok(Stripped {
        origins: origins.collect(),
        code: generated.code,
    })
}

impl Stripped {
    /// The offset in `source` for a line of `code` and a column in bytes, both from 0.
    pub fn offset_in(&self, source: &str, line: usize, column: usize) -> Option<usize> {
        let text = self.code.split('\n').nth(line)?;
        let place = (
            line as u32,
            text[..text.floor_char_boundary(column)]
                .encode_utf16()
                .count() as u32,
        );
        let after = self
            .origins
            .partition_point(|(generated, _)| *generated <= place);
        let (_, (line, mut units)) = *self.origins.get(after.checked_sub(1)?)?;
        let start = line_start(source, line as usize, &['\n', '\r', '\u{2028}', '\u{2029}']);
        let before = source[start..].chars().take_while(|c| {
            units
                .checked_sub(c.len_utf16() as u32)
                .map(|left| units = left)
                .is_some()
        });
        Some(start + before.map(char::len_utf8).sum::<usize>())
    }
}
