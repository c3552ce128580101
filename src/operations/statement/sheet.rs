//! A statement for a spreadsheet.

use super::Statement;
use crate::Decimal;
use crate::spreadsheet::as_cell;

const COLUMNS: [&str; 9] = [
    "tenant",
    "from",
    "to",
    "limit",
    "item",
    "attribute",
    "value",
    "amount",
    "currency",
];

impl Statement {
    /// As CSV, with a row for each figure and each warning. An amount that cannot be known is empty.
    pub fn csv(&self) -> String {
        let mut out = csv::Writer::from_writer(Vec::new());
        out.write_record(COLUMNS).expect("it goes to memory");
        let mut write = |(limit, currency): (&str, &Option<String>),
                         [item, attribute, value]: [&str; 3],
                         amount: Option<&Decimal>| {
            let [tenant, limit, attribute, value] =
                [&*self.tenant, limit, attribute, value].map(as_cell);
            let amount = amount.map(Decimal::to_string).unwrap_or_default();
            let currency = currency.as_deref().unwrap_or_default();
            let (from, to) = (&*self.from, &*self.to);
            let row = [
                &*tenant, from, to, &limit, item, &attribute, &value, &amount, currency,
            ];
            out.write_record(row).expect("it goes to memory");
        };
        for usage in &self.usage {
            let limit = (&*usage.limit, &usage.currency);
            write(limit, ["total", "", ""], Some(&usage.total));
            for by in &usage.by {
                for share in &by.shares {
                    let labels = ["share", &by.attribute, &share.value];
                    write(limit, labels, Some(&share.used));
                }
                if let Some(others) = &by.others {
                    write(limit, ["others", &by.attribute, ""], Some(others));
                }
            }
        }
        for balance in &self.balances {
            let limit = (&*balance.limit, &balance.currency);
            for (item, amount) in balance.figures() {
                write(limit, [item, "", ""], amount);
            }
            for entry in &balance.payments {
                write(limit, ["payment", "", &entry.id], Some(&entry.amount));
            }
        }
        for warning in &self.warnings {
            write(("", &None), ["warning", "", warning], None);
        }
        let bytes = out.into_inner().expect("it goes to memory");
        String::from_utf8(bytes).expect("it is all text")
    }
}
