//! Reading from an agent's message when its usage limit resets.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use jiff::civil::{Date, Time, Weekday};
use jiff::fmt::strtime;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp, ToSpan, Zoned};

/// Messages round to the minute and clocks differ, so a time this recent is not tomorrow's.
const JUST_PASSED: SignedDuration = SignedDuration::from_mins(15);
const SOON: Duration = Duration::from_secs(120);

/// `text` is in lower case. A clock time that names no zone is in `local`.
pub(crate) fn read(text: &str, now: SystemTime, local: TimeZone) -> Option<SystemTime> {
    let words: Vec<&str> = text.split(|c: char| !c.is_ascii_alphanumeric()).collect();
    unix_time(&words).or_else(|| clock_time(text, now, local)).or_else(|| Some(now + span(&words)?))
}

fn unix_time(words: &[&str]) -> Option<SystemTime> {
    let seconds = words.iter().filter(|word| word.len() == 10).find_map(|w| w.parse().ok())?;
    Some(UNIX_EPOCH + Duration::from_secs(seconds))
}

/// As in "in 2 hours 5 minutes".
fn span(words: &[&str]) -> Option<Duration> {
    let after_in = &words[words.iter().rposition(|word| *word == "in")?..];
    let spans = after_in.windows(2).filter_map(|pair| {
        let units = [("day", 86_400), ("hour", 3600), ("min", 60), ("sec", 1)];
        let (_, unit) = units.into_iter().find(|(name, _)| pair[1].starts_with(name))?;
        Some(Duration::from_secs(u64::from(pair[0].parse::<u32>().ok()?) * unit))
    });
    spans.reduce(|a, b| a + b)
}

/// As in "resets jan 2, 3pm (asia/tokyo)" and "try again at jan 2nd, 2027 3:05 pm".
fn clock_time(text: &str, now: SystemTime, local: TimeZone) -> Option<SystemTime> {
    let (_, rest) =
        ["resets", "reset at", "again at"].iter().find_map(|cue| text.split_once(cue))?;
    let rest = rest.replace('\u{202f}', " ").replace(" am", "am").replace(" pm", "pm");
    let words: Vec<&str> =
        rest.split([' ', ',', '.', '(', ')', '"']).filter(|w| !w.is_empty()).collect();
    let (at, time) = words.iter().enumerate().find_map(|(at, word)| Some((at, time(word)?)))?;
    let zone = words.get(at + 1).and_then(|name| TimeZone::get(name).ok()).unwrap_or(local);
    let today = Timestamp::try_from(now).ok()?.to_zoned(zone.clone());

    let earliest = today.timestamp() - JUST_PASSED;
    let on = |date: Date| date.to_datetime(time).to_zoned(zone.clone()).ok();
    let mut times = dates(&words[..at], &today).into_iter().filter_map(on);
    let reset = SystemTime::from(times.find(|time| time.timestamp() > earliest)?);
    Some(if reset > now { reset } else { now + SOON })
}

fn time(word: &str) -> Option<Time> {
    ["%I:%M%p", "%I%p", "%H:%M"].iter().find_map(|format| Time::strptime(format, word).ok())
}

/// The days that `words` may mean, in order.
fn dates(words: &[&str], today: &Zoned) -> Vec<Date> {
    let field = |format, word: &str| strtime::parse(format, word.get(..3)?).ok();
    let month = words.iter().find_map(|word| field("%b", word)?.month());
    let weekday: Option<Weekday> = words.iter().find_map(|word| field("%a", word)?.weekday());
    let mut numbers =
        words.iter().filter_map(|w| w.trim_end_matches(char::is_alphabetic).parse::<i16>().ok());
    if let (Some(month), Some(day)) = (month, numbers.next().and_then(|day| day.try_into().ok())) {
        let years = numbers.next().map_or(vec![today.year(), today.year() + 1], |year| vec![year]);
        return years.into_iter().filter_map(|year| Date::new(year, month, day).ok()).collect();
    }
    let days = today.date().saturating_sub(1.day()).series(1.day()).take(9);
    days.filter(|day| weekday.is_none_or(|weekday| day.weekday() == weekday)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clock_times_dates_and_zones_are_read() {
        let now: Timestamp = "2026-12-29T22:00:00Z".parse().unwrap();
        for (text, expected) in [
            ("session limit · resets 3pm (Asia/Tokyo)", "2026-12-30T06:00:00Z"),
            ("resets 12am (America/New_York)", "2026-12-30T05:00:00Z"),
            ("resets 6:30am (Asia/Tokyo) · progress saved", "2026-12-30T21:30:00Z"),
            ("weekly limit · resets Jan 2, 3pm (UTC)", "2027-01-02T15:00:00Z"),
            ("resets Jan 2 at 3:30pm (Etc/GMT-2)", "2027-01-02T13:30:00Z"),
            ("resets Mon 9am", "2027-01-04T08:00:00Z"),
            ("Try again at 11:45 PM.", "2026-12-29T22:45:00Z"),
            ("or try again at Jul 3rd, 2027 3:05 PM.", "2027-07-03T13:05:00Z"),
            ("Try again at 11:00 PM.", "2026-12-29T22:02:00Z"),
            ("Try again in 2 hours 5 minutes.", "2026-12-30T00:05:00Z"),
            ("usage limit reached|1800000000", "2027-01-15T08:00:00Z"),
        ] {
            let berlin = TimeZone::get("Europe/Berlin").unwrap();
            let found = read(&text.to_lowercase(), now.into(), berlin).expect(text);
            assert_eq!(Timestamp::try_from(found).unwrap().to_string(), expected, "{text}");
        }
        assert_eq!(read("usage limit reached", now.into(), TimeZone::UTC), None);
    }
}
