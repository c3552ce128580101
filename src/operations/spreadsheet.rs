//! Keeps users' names text in a CSV that a spreadsheet opens.

const MONTHS: &str =
    "january february march april may june july august september october november december";
/// A spreadsheet may split a line at any of these, whatever the file's own separator and quotes.
const SEPARATORS: [char; 6] = [';', ',', '\t', '|', '\n', '\r'];

/// Puts an apostrophe before a name that a spreadsheet would run as a formula, or change into
/// another number, a date or a truth value. A formula after a separator gets one too.
pub fn as_cell(name: &str) -> String {
    let mut cell = String::new();
    for (position, part) in name.split_inclusive(SEPARATORS).enumerate() {
        if is_formula(part) || (position == 0 && would_change(name)) {
            cell.push('\'');
        }
        cell.push_str(part);
    }
    cell
}

fn is_formula(text: &str) -> bool {
    text.trim_start_matches([' ', '"'])
        .trim_start()
        .starts_with(['=', '+', '-', '@', '\''])
}

fn would_change(name: &str) -> bool {
    let is_plain_number = name.len() <= 11
        && name
            .parse::<u64>()
            .is_ok_and(|number| number.to_string() == name);
    let is_like_a_number = name.contains(|c: char| c.is_ascii_digit())
        && name
            .chars()
            .all(|c| c.is_ascii_digit() || " .,:/-+%$eE()".contains(c));
    let is_truth_value = ["true", "false"]
        .iter()
        .any(|word| name.eq_ignore_ascii_case(word));
    let letters = name
        .replace(|c: char| c.is_ascii_digit() || " .,/-".contains(c), "")
        .to_ascii_lowercase();
    let is_like_a_date = letters.len() >= 3
        && name.contains(|c: char| c.is_ascii_digit())
        && MONTHS.split(' ').any(|month| month.starts_with(&letters));
    name.starts_with(char::is_control)
        || is_truth_value
        || is_like_a_date
        || (is_like_a_number && !is_plain_number)
}
