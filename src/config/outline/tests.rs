use toml::de::DeTable;

use super::*;

/// Every table and value as a line, or nothing if the text is refused.
fn by_outline(text: &str) -> Option<Vec<String>> {
    fn add(item: Item, path: &str, lines: &mut Vec<String>) -> Option<()> {
        lines.push(format!("{path} {}", show(&item.value().ok()?)));
        for (place, it) in item.tables().into_iter().flatten().enumerate() {
            add(it, &format!("{path}[{place}]"), lines)?;
        }
        let mut children = item.children().unwrap_or_default().into_iter();
        children.try_for_each(|it| add(it, &format!("{path}.{:?}", it.name()), lines))
    }
    let mut lines = Vec::new();
    add(Outline::parse(text).ok()?.root(), "", &mut lines)?;
    lines.sort();
    Some(lines)
}

fn by_toml(text: &str) -> Option<Vec<String>> {
    fn add(value: &DeValue, path: &str, lines: &mut Vec<String>) {
        lines.push(format!("{path} {}", show(value)));
        let tables =
            value.as_array().filter(|it| it.first().is_some_and(|it| it.get_ref().is_table()));
        for (place, it) in tables.into_iter().flatten().enumerate() {
            add(it.get_ref(), &format!("{path}[{place}]"), lines);
        }
        for (name, value) in value.as_table().into_iter().flatten() {
            add(value.get_ref(), &format!("{path}.{:?}", name.get_ref()), lines);
        }
    }
    let mut lines = Vec::new();
    add(&DeValue::Table(DeTable::parse(text).ok()?.into_inner()), "", &mut lines);
    lines.sort();
    Some(lines)
}

fn show(value: &DeValue) -> String {
    match value {
        DeValue::Table(_) | DeValue::Array(_) => value.type_str().into(),
        scalar => format!("{scalar:?}"),
    }
}

#[test]
fn agrees_with_the_toml_crate_on_good_and_damaged_files() {
    let mut random = fastrand::Rng::with_seed(11);
    let names = ["a", "b", "\"a\"", "'b'", "\"\\u0061\"", "1", "'é.#'"];
    let values = ["1_0", "-0.5e1", "'x}'", "\"\"\"\n#\"\"\"", "true", "[1, {a = 2},\n]", "{}"];
    let inline = [
        "{a=1,b.a=2}",
        "{ a = { b = 1 } , # c\n b = 1979-05-27 07:32:00, \n}",
        "[ # c\n{a=1} ,\n{ b = [{}] },]",
    ];
    let damage = ["", "{", "}", "]", "=", ",", ".", "\"", "\r", "\n", " x ", "#\u{1}"];
    let (mut accepted, mut refused) = (0, 0);
    for _ in 0..20_000 {
        let mut text = String::new();
        for _ in 0..random.usize(1..5) {
            let path: Vec<_> =
                (0..random.u8(1..4)).map(|_| random.choice(names).unwrap()).collect();
            let path = path.join(random.choice([".", " . "]).unwrap());
            text += &match random.u8(..5) {
                0 | 1 => format!("[{path}]"),
                4 => format!("[[{path}]]"),
                2 => format!("{path} = {}", random.choice(values).unwrap()),
                _ => format!("\t{path}={}", random.choice(inline).unwrap()),
            };
            text += random.choice(["\n", "\r\n", " # c\n\n"]).unwrap();
        }
        if random.u8(..3) == 0 {
            let at = text.floor_char_boundary(random.usize(..text.len()));
            let end = text.ceil_char_boundary(at + random.usize(..2));
            text.replace_range(at..end, random.choice(damage).unwrap());
        }
        if Outline::parse(&text).is_err_and(|Fault(_, it)| it == parser::INTO_LIST) {
            continue;
        }
        let expected = by_toml(&text);
        assert_eq!(by_outline(&text), expected, "{text:?}");
        *if expected.is_some() { &mut accepted } else { &mut refused } += 1;
    }
    assert!(accepted > 5000 && refused > 5000, "{accepted} and {refused}");
}

#[test]
fn deep_nesting_is_refused_before_the_stack_runs_out() {
    for opening in ["a={", "a=[{"] {
        let Err(Fault(_, problem)) = Outline::parse(&opening.repeat(1_000_000)) else { panic!() };
        assert_eq!(problem, "tables are nested too deeply");
    }
}
