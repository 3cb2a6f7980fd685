//! Delimited text. The first two bytes choose the options.
#![no_main]

use cnnrs::data::{LabelColumn, Numbers, Source, TextOptions, read_text};

fn options(first: usize, second: usize) -> TextOptions {
    TextOptions {
        separator: [None, Some(b','), Some(b';'), Some(b' ')][first % 4],
        labels: match first / 4 % 8 {
            0 => LabelColumn::None,
            1 => LabelColumn::First,
            2 => LabelColumn::Last,
            3 => LabelColumn::Index(first / 32),
            4 => LabelColumn::Named("y".into()),
            _ => LabelColumn::Auto,
        },
        header: [None, Some(true), Some(false)][second % 3],
        decimal: [None, Some(b'.'), Some(b',')][second / 3 % 3],
        file_column: (second >= 224).then(|| "id".into()),
        lists_files: (192..224).contains(&second),
        tags: (128..208).contains(&second).then(|| [" ", ",", "::"][first % 3].into()),
        image_suffixes: vec![".png".into()],
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let [first, second, text @ ..] = bytes else {
        return;
    };
    let options = options(usize::from(*first), usize::from(*second));
    let source = Source::from_bytes("fuzz", text);
    if let Ok(table) = source.and_then(|source| read_text(source, &options)) {
        let rows = match &table.values {
            Numbers::U8(values) => values.shape()[0],
            Numbers::F32(values) => {
                assert!(values.iter().all(|value| value.is_finite()));
                values.shape()[0]
            }
            other => panic!("text gave {other:?}"),
        };
        assert!(rows > 0);
        assert_eq!(table.flags.len(), rows * table.classes.lines().count());
        for column in [table.labels, table.files] {
            assert!([0, rows].contains(&column.lines().count()));
        }
    }
});
