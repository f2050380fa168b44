//! A JavaScript pattern as an automaton, where the two are sure to find the same matches.

use oxc::allocator::Allocator;
use oxc::regular_expression::ast::{
    BoundaryAssertionKind as Boundary, Character, CharacterClassContents,
    CharacterClassEscapeKind as Escape, CharacterKind, Disjunction, Quantifier, Term,
};
use oxc::regular_expression::{LiteralParser, Options};
use regex_automata::meta::Regex;
use regex_syntax::hir::{Capture, Class, ClassUnicode, ClassUnicodeRange, Hir, Look, Repetition};

/// The parser recurses without a check.
const SOURCE_BYTES: usize = 1024;
/// The memory of a search grows with the number of groups.
const GROUPS: u32 = 9;
/// The limit of each part of an automaton, which is outside the script's heap.
const AUTOMATON_BYTES: usize = 128 << 10;

const DIGITS: &[(char, char)] = &[('0', '9')];
const WORD: &[(char, char)] = &[('0', '9'), ('A', 'Z'), ('_', '_'), ('a', 'z')];
const LINE_ENDS: &[(char, char)] = &[('\n', '\n'), ('\r', '\r'), ('\u{2028}', '\u{2029}')];
const SPACES: &[(char, char)] = &[
    ('\t', '\r'),
    (' ', ' '),
    ('\u{a0}', '\u{a0}'),
    ('\u{1680}', '\u{1680}'),
    ('\u{2000}', '\u{200a}'),
    ('\u{2028}', '\u{2029}'),
    ('\u{202f}', '\u{202f}'),
    ('\u{205f}', '\u{205f}'),
    ('\u{3000}', '\u{3000}'),
    ('\u{feff}', '\u{feff}'),
];

/// The flags that change what a pattern matches, apart from those that rule an automaton out.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Flags {
    pub ignore_case: bool,
    pub multiline: bool,
    pub dot_all: bool,
}

/// None of its matches is empty.
pub(super) struct Automaton {
    pub regex: Regex,
    /// The pattern would take half of a surrogate pair for a character.
    matches_surrogates: bool,
    /// The automaton knows no end of a line but `\n`.
    has_line_anchors: bool,
}

impl Automaton {
    pub fn new(source: &str, flags: Flags) -> Option<Self> {
        if source.len() > SOURCE_BYTES {
            return None;
        }
        let allocator = Allocator::default();
        let parser = LiteralParser::new(&allocator, source, None, Options::default());
        let mut translator = Translator {
            flags,
            groups: 0,
            matches_surrogates: false,
        };
        let hir = not_empty(translator.disjunction(&parser.parse().ok()?.body)?)?;
        let config = Regex::config()
            .nfa_size_limit(Some(AUTOMATON_BYTES))
            .onepass_size_limit(Some(AUTOMATON_BYTES))
            .hybrid_cache_capacity(AUTOMATON_BYTES);
        Some(Self {
            regex: Regex::builder()
                .configure(config)
                .build_from_hir(&hir)
                .ok()?,
            matches_surrogates: translator.matches_surrogates,
            has_line_anchors: hir.properties().look_set().contains_anchor_line(),
        })
    }

    /// Whether the automaton finds in `text` just what the pattern does.
    pub fn suits(&self, text: &str) -> bool {
        let has_pairs = || !text.is_ascii() && text.chars().any(|c| c.len_utf16() == 2);
        let has_other_line_ends = || {
            ['\r', '\u{2028}', '\u{2029}']
                .iter()
                .any(|&end| text.contains(end))
        };
        !(self.matches_surrogates && has_pairs() || self.has_line_anchors && has_other_line_ends())
    }
}

/// JavaScript has rules of its own for an empty match, and for an empty turn of a repetition.
fn not_empty(hir: Hir) -> Option<Hir> {
    (hir.properties().minimum_len()? > 0).then_some(hir)
}

fn class_of(ranges: &[(char, char)]) -> ClassUnicode {
    ClassUnicode::new(
        ranges
            .iter()
            .map(|&(first, last)| ClassUnicodeRange::new(first, last)),
    )
}

fn all_but(mut class: ClassUnicode) -> ClassUnicode {
    class.negate();
    class
}

fn escape(kind: Escape) -> ClassUnicode {
    match kind {
        Escape::D => class_of(DIGITS),
        Escape::S => class_of(SPACES),
        Escape::W => class_of(WORD),
        Escape::NegativeD => all_but(class_of(DIGITS)),
        Escape::NegativeS => all_but(class_of(SPACES)),
        Escape::NegativeW => all_but(class_of(WORD)),
    }
}

/// `None` for a surrogate, and for the legacy escapes on which engines differ.
fn character(character: &Character) -> Option<char> {
    let value = char::from_u32(character.value)?;
    let is_plain = match character.kind {
        CharacterKind::Symbol => value != '\\',
        CharacterKind::Identifier => value.is_ascii_punctuation(),
        CharacterKind::SingleEscape
        | CharacterKind::HexadecimalEscape
        | CharacterKind::UnicodeEscape => true,
        _ => false,
    };
    is_plain.then_some(value)
}

/// Each method gives `None` for what has no exact translation.
struct Translator {
    flags: Flags,
    groups: u32,
    matches_surrogates: bool,
}

impl Translator {
    fn disjunction(&mut self, disjunction: &Disjunction) -> Option<Hir> {
        let mut alternatives = Vec::new();
        for alternative in &disjunction.body {
            let terms = alternative.body.iter().map(|term| self.term(term));
            alternatives.push(Hir::concat(terms.collect::<Option<_>>()?));
        }
        Some(Hir::alternation(alternatives))
    }

    fn term(&mut self, term: &Term) -> Option<Hir> {
        let class = match term {
            Term::BoundaryAssertion(boundary) => return self.boundary(boundary.kind),
            Term::Quantifier(quantifier) => return self.repetition(quantifier),
            Term::IgnoreGroup(group) if group.modifiers.is_none() => {
                return self.disjunction(&group.body);
            }
            Term::CapturingGroup(group) if self.groups < GROUPS => {
                self.groups += 1;
                return Some(Hir::capture(Capture {
                    index: self.groups,
                    name: None,
                    sub: self.disjunction(&group.body)?.into(),
                }));
            }
            Term::Character(only) => self.range(only, only)?,
            Term::Dot(_) if self.flags.dot_all => all_but(ClassUnicode::empty()),
            Term::Dot(_) => all_but(class_of(LINE_ENDS)),
            Term::CharacterClassEscape(class) => escape(class.kind),
            Term::CharacterClass(class) if class.negative => all_but(self.union(&class.body)?),
            Term::CharacterClass(class) => self.union(&class.body)?,
            _ => return None,
        };
        self.matches_surrogates |= class.ranges().last()?.end().len_utf16() == 2;
        Some(Hir::class(Class::Unicode(class)))
    }

    fn boundary(&self, kind: Boundary) -> Option<Hir> {
        Some(Hir::look(match kind {
            Boundary::Start if self.flags.multiline => Look::StartLF,
            Boundary::End if self.flags.multiline => Look::EndLF,
            Boundary::Start => Look::Start,
            Boundary::End => Look::End,
            Boundary::Boundary => Look::WordAscii,
            Boundary::NegativeBoundary => Look::WordAsciiNegate,
            _ => return None,
        }))
    }

    fn repetition(&mut self, quantifier: &Quantifier) -> Option<Hir> {
        let groups_before = self.groups;
        let body = not_empty(self.term(&quantifier.body)?)?;
        // JavaScript forgets the groups at each turn.
        if self.groups > groups_before && quantifier.max != Some(1) {
            return None;
        }
        Some(Hir::repetition(Repetition {
            min: quantifier.min.try_into().ok()?,
            max: quantifier.max.map(u32::try_from).transpose().ok()?,
            greedy: quantifier.greedy,
            sub: body.into(),
        }))
    }

    fn union(&self, members: &[CharacterClassContents]) -> Option<ClassUnicode> {
        let mut class = ClassUnicode::empty();
        for member in members {
            class.union(&match member {
                CharacterClassContents::Character(only) => self.range(only, only)?,
                CharacterClassContents::CharacterClassRange(range) => {
                    self.range(&range.min, &range.max)?
                }
                CharacterClassContents::CharacterClassEscape(class) => escape(class.kind),
                _ => return None,
            });
        }
        Some(class)
    }

    fn range(&self, first: &Character, last: &Character) -> Option<ClassUnicode> {
        let (first, last) = (character(first)?, character(last)?);
        // Surrogates have no place in a class, and regex-syntax takes their gap for one to negate.
        if first <= '\u{d7ff}' && last >= '\u{d7ff}' {
            return None;
        }
        let class = class_of(&[(first, last)]);
        if !self.flags.ignore_case {
            return Some(class);
        }
        // Without the `u` flag, no other letter is the same as an ASCII one.
        let mut ascii = class.to_byte_class()?;
        ascii.case_fold_simple();
        ascii.to_unicode_class()
    }
}
