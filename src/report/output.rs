//! Fits a script's output into its budget.

use crate::clip;
use crate::record::PrintedItems;

/// With less room than this for each, items are left out rather than cut further.
const SHORTEST_CUT: usize = 200;

/// The id under which `recall` gives these printed items.
fn id(run: &str, first: usize, last: usize) -> String {
    if first == last {
        format!("{run}.o{first}")
    } else {
        format!("{run}.o{first}-{last}")
    }
}

/// The items that the part of an id after the run's stands for.
pub(crate) fn parse_id(part: &str) -> Option<std::ops::RangeInclusive<usize>> {
    let numbers = part.strip_prefix('o')?;
    let (first, last) = numbers.split_once('-').unwrap_or((numbers, numbers));
    Some(first.parse().ok()?..=last.parse().ok()?)
}

/// The output in at most `budget` characters, and whether anything was cut.
pub(super) fn fit(run: &str, transcript: &PrintedItems, budget: usize) -> (String, bool) {
    let mut lengths: Vec<usize> = transcript
        .items()
        .map(|(_, item)| clip::length(item))
        .collect();
    let (room, total) = (
        budget.saturating_sub(lengths.len().saturating_sub(1)),
        lengths.iter().sum::<usize>(),
    );
    if transcript.lost == 0 && total + lengths.len() <= budget + 1 {
        return (
            transcript
                .items()
                .map(|(_, item)| item)
                .collect::<Vec<_>>()
                .join("\n"),
            false,
        );
    }
    let share = fair_share(&mut lengths, room);
    let lines = if transcript.lost == 0 && (share >= SHORTEST_CUT || lengths.len() == 1) {
        transcript
            .items()
            .map(|item| cut(run, item, share))
            .collect()
    } else {
        both_ends(run, transcript, budget)
    };
    (clip::end(&lines.join("\n"), budget).into_owned(), true)
}

/// The greatest length to which the longer items can be cut so that all fit `room`.
pub(super) fn fair_share(lengths: &mut [usize], mut room: usize) -> usize {
    lengths.sort_unstable();
    for (shorter, &length) in lengths.iter().enumerate() {
        let share = room / (lengths.len() - shorter);
        if length > share {
            return share;
        }
        room -= length;
    }
    0
}

/// An item's head and tail in at most `chars` characters, where the marker fits.
fn cut(run: &str, (number, item): (usize, &str), chars: usize) -> String {
    let length = clip::length(item);
    if length <= chars {
        return item.to_owned();
    }
    let marker = |missing| {
        format!(
            "[… {missing} characters cut: recall(\"{}\") …]",
            id(run, number, number)
        )
    };
    let kept = chars.saturating_sub(clip::length(&marker(length)));
    format!(
        "{}{}{}",
        clip::head(item, kept - kept / 2),
        marker(length - kept),
        clip::tail(item, kept / 2)
    )
}

/// The first and the last items, and a line for those between.
fn both_ends(run: &str, transcript: &PrintedItems, budget: usize) -> Vec<String> {
    let marker = |first, last, items: usize| {
        format!(
            "[… {items} items cut: recall(\"{}\") …]",
            id(run, first, last)
        )
    };
    let count = transcript.count();
    let half = budget.saturating_sub(clip::length(&marker(count, count + 1, count))) / 2;
    let longest = SHORTEST_CUT.max(half / 8).min(half.saturating_sub(1));
    // Takes items while they fit and follow each other, and gives the number of the next.
    let take = |items: &mut dyn Iterator<Item = (usize, &str)>, mut next: usize, step: isize| {
        let (mut lines, mut room) = (Vec::new(), half);
        for (number, item) in items {
            let line = cut(run, (number, item), longest);
            let needed = clip::length(&line) + 1;
            if number != next || needed > room {
                break;
            }
            room -= needed;
            next = next.wrapping_add_signed(step);
            lines.push(line);
        }
        (lines, next)
    };
    let (mut lines, first) = take(&mut transcript.items(), transcript.before + 1, 1);
    let (ending, last) = take(
        &mut transcript
            .items()
            .rev()
            .take_while(|&(number, _)| number >= first),
        count,
        -1,
    );
    if first <= last {
        lines.push(marker(first, last, last - first + 1));
    }
    lines.extend(ending.into_iter().rev());
    lines
}
