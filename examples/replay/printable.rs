//! Text from a log, made safe to show.

/// Longer texts are cut, so that one key cannot fill the screen.
const MOST_CHARS: usize = 80;

/// `bytes` with stray bytes, control characters and invisible ones written as escapes.
pub fn printable(bytes: &[u8]) -> String {
    let mut pieces = bytes.utf8_chunks().flat_map(|chunk| {
        let valid = chunk.valid().chars().map(|char| match char {
            _ if is_visible(char) => char.to_string(),
            _ => char.escape_debug().to_string(),
        });
        valid.chain(chunk.invalid().iter().map(|byte| format!("\\x{byte:02x}")))
    });
    let shown: String = pieces.by_ref().take(MOST_CHARS).collect();
    if pieces.next().is_some() { shown + "…" } else { shown }
}

/// False for what could move the cursor, reorder a line or break an XML file.
pub fn is_visible(char: char) -> bool {
    matches!(char, '"' | '\'' | '\\') || char.escape_debug().len() == 1
}
