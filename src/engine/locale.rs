//! The native half of `js/locale*.js`: collation, decimal digits and time zones.

use std::cell::RefCell;
use std::cmp::Ordering;
use std::collections::btree_map::{BTreeMap, Entry};
use std::sync::LazyLock;

use fixed_decimal::{Decimal, SignedRoundingMode, UnsignedRoundingMode};
use icu_collator::options::{AlternateHandling, CaseLevel, CollatorOptions, Strength};
use icu_collator::preferences::{CollationCaseFirst, CollationNumericOrdering};
use icu_collator::{Collator, CollatorBorrowed, CollatorPreferences};
use icu_decimal::DecimalFormatter;
use icu_decimal::options::GroupingStrategy;
use rquickjs::convert::List;
use rquickjs::{Error, Result, Value};

use super::natives::Args;
use super::{Engine, ffi, from_js};

thread_local! {
    static COLLATORS: RefCell<BTreeMap<u8, CollatorBorrowed<'static>>> = RefCell::default();
}

/// `settings` holds the sensitivity in its low two bits, then the flags `numeric`,
/// `ignorePunctuation` and upper case first.
fn collator(settings: u8) -> Result<CollatorBorrowed<'static>> {
    let (mut options, mut preferences) =
        (CollatorOptions::default(), CollatorPreferences::default());
    let strengths = [
        Strength::Primary,
        Strength::Secondary,
        Strength::Primary,
        Strength::Tertiary,
    ];
    options.strength = Some(strengths[usize::from(settings & 3)]);
    options.case_level = (settings & 3 == 2).then_some(CaseLevel::On);
    preferences.numeric_ordering = (settings & 4 != 0).then_some(CollationNumericOrdering::True);
    options.alternate_handling = (settings & 8 != 0).then_some(AlternateHandling::Shifted);
    preferences.case_first = (settings & 16 != 0).then_some(CollationCaseFirst::Upper);
    Collator::try_new(preferences, options).map_err(|_| Error::Unknown)
}

/// `collate(settings, a, b)`
pub(super) fn collate<'js>(_: &Engine<'js>, args: &Args<'_, 'js>) -> Result<Value<'js>> {
    let (settings, a, b): (u8, _, _) = (args.get(0)?, args.get(1)?, args.get(2)?);
    let order = COLLATORS.with_borrow_mut(|collators| {
        let collator = match collators.entry(settings) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(slot) => slot.insert(collator(settings)?),
        };
        from_js::with_string(&a, |a| from_js::with_string(&b, |b| collator.compare(a, b)))?
    })?;
    args.give(order as i32)
}

/// The order of a `localeCompare` with no locale and no options.
struct DefaultOrder;

impl ffi::CompareText for DefaultOrder {
    fn compare(a: &[u8], b: &[u8]) -> Option<Ordering> {
        static COLLATOR: LazyLock<Option<CollatorBorrowed>> = LazyLock::new(|| collator(3).ok());
        if a == b {
            return Some(Ordering::Equal);
        }
        if let Some(order) = compare_plain(a, b) {
            return Some(order);
        }
        // Only the general method makes a lone surrogate one U+FFFD.
        let (a, b) = (std::str::from_utf8(a).ok()?, std::str::from_utf8(b).ok()?);
        Some(COLLATOR.as_ref()?.compare(a, b))
    }
}

/// Printable ASCII has no contractions and nothing ignorable, so two such texts go by the base
/// letters of their characters. `None` if either has anything else, or if only case tells them apart.
fn compare_plain(a: &[u8], b: &[u8]) -> Option<Ordering> {
    const PRINTABLE: std::ops::RangeInclusive<u8> = b' '..=b'~';
    static RANKS: LazyLock<Option<[u8; 256]>> = LazyLock::new(|| {
        let by_base_letter = collator(0).ok()?;
        let compare = |a: &u8, b: &u8| by_base_letter.compare_utf8(&[*a], &[*b]);
        let mut sorted = Vec::from_iter(PRINTABLE);
        sorted.sort_by(compare);
        let mut ranks = [0; 256];
        for (equals, rank) in sorted.chunk_by(|a, b| compare(a, b).is_eq()).zip(0..) {
            equals
                .iter()
                .for_each(|&byte| ranks[usize::from(byte)] = rank);
        }
        Some(ranks)
    });
    let is_plain = |text: &[u8]| text.iter().all(|byte| PRINTABLE.contains(byte));
    if !is_plain(a) || !is_plain(b) {
        return None;
    }
    let ranks = RANKS.as_ref()?;
    let rank = |byte: &u8| ranks[usize::from(*byte)];
    Some(a.iter().map(rank).cmp(b.iter().map(rank))).filter(|order| order.is_ne())
}

/// `withDefaultOrder(localeCompare)`: the same method, faster where it has one string argument.
pub(super) fn with_default_order<'js>(_: &Engine<'js>, args: &Args<'_, 'js>) -> Result<Value<'js>> {
    ffi::comparing_method::<DefaultOrder>(&args.value(0))
}

/// `formatDecimal(number, scale, roundAt, padTo, integerDigits, grouping)`: the digits of a
/// number's text, times ten to the `scale`, rounded and padded at those powers of ten.
pub(super) fn format_decimal<'js>(_: &Engine<'js>, args: &Args<'_, 'js>) -> Result<Value<'js>> {
    let mut decimal: Decimal = args
        .string(0)?
        .parse()
        .map_err(|_| Error::new_from_js("string", "decimal"))?;
    decimal.multiply_pow10(args.get(1)?);
    decimal.round_with_mode(
        args.get(2)?,
        SignedRoundingMode::Unsigned(UnsignedRoundingMode::HalfExpand),
    );
    decimal.trim_start();
    decimal.trim_end();
    decimal.pad_end(args.get(3)?);
    decimal.pad_start(args.get(4)?);
    let grouping = [
        GroupingStrategy::Never,
        GroupingStrategy::Min2,
        GroupingStrategy::Auto,
    ];
    let grouping = grouping
        .get(args.get::<usize>(5)?)
        .copied()
        .unwrap_or_default();
    let english = icu_locale_core::locale!("en-US");
    let formatter =
        DecimalFormatter::try_new(english.into(), grouping.into()).map_err(|_| Error::Unknown)?;
    args.give(formatter.format(&decimal).to_string())
}

/// `zoneAt(name, ms)`: a zone's name, its offset in seconds and its abbreviation, or `undefined`.
pub(super) fn zone_at<'js>(_: &Engine<'js>, args: &Args<'_, 'js>) -> Result<Value<'js>> {
    // The bundled rules, since a confined worker can open no file.
    let zone = jiff::tz::TimeZoneDatabase::bundled().get(&args.string(0)?);
    let (Ok(zone), Ok(time)) = (
        zone,
        jiff::Timestamp::from_millisecond(args.get::<f64>(1)? as i64),
    ) else {
        return args.give(());
    };
    let info = zone.to_offset_info(time);
    args.give(List((
        zone.iana_name(),
        info.offset().seconds(),
        info.abbreviation(),
    )))
}
