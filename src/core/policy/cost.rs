//! A limit's `cost`: how much one request takes, and where that is learnt.

use super::attribute::Attribute;
use super::fields;
use super::node::Node;
use super::problem::Result;
use super::rule::{Rule, RuleReader};
use super::source::{read_body_path, read_metadata_path};
use crate::limit::MAX_AMOUNT;
use crate::llm::Measure;

const MEASURES: [(&str, Measure); 4] = [
    ("tokens", Measure::Tokens),
    ("input_tokens", Measure::InputTokens),
    ("output_tokens", Measure::OutputTokens),
    ("money", Measure::Money),
];
const MAX_BODY_PATHS: usize = 16;

/// How much of a limit one request takes.
#[derive(Debug)]
pub enum Cost {
    Fixed(u64),
    Attribute {
        attribute: Attribute,
        default: u64,
    },
    /// The dearest rule that holds.
    ByRule {
        rules: Vec<(Rule, u64)>,
        default: u64,
    },
    FromResponse(ResponseCost),
}

/// A cost that only the response tells.
#[derive(Debug)]
pub struct ResponseCost {
    pub source: CostSource,
    /// For a response that does not tell it.
    pub default: u64,
    /// What is charged before the request, and settled afterwards.
    pub reserve: Option<u64>,
}

/// Where in a response a cost stands.
#[derive(Debug)]
pub enum CostSource {
    Header(String),
    /// The sum of these fields.
    Body(Vec<BodyField>),
    Trailer(String),
    /// The whole path among Envoy's properties.
    Metadata(Vec<String>),
    /// What a language model has used. Each call has a reservation of its own.
    Usage(Measure),
}

/// One number in a JSON body, as the paths that it may stand at. Each path is a list of names.
#[derive(Clone, Debug)]
pub struct BodyField(pub Vec<Vec<String>>);

impl Cost {
    /// The attribute that carries it, if one does.
    pub fn attribute(&self) -> Option<Attribute> {
        if let Self::Attribute { attribute, .. } = self {
            Some(*attribute)
        } else {
            None
        }
    }

    /// Its settings, if the response tells it.
    pub fn of_response(&self) -> Option<&ResponseCost> {
        if let Self::FromResponse(cost) = self {
            Some(cost)
        } else {
            None
        }
    }

    /// What it counts of a call to a language model, if it is such a cost.
    pub fn measure(&self) -> Option<Measure> {
        if let CostSource::Usage(measure) = self.of_response()?.source {
            Some(measure)
        } else {
            None
        }
    }

    pub fn rules(&self) -> impl Iterator<Item = &Rule> {
        let rules = if let Self::ByRule { rules, .. } = self {
            rules.as_slice()
        } else {
            &[]
        };
        rules.iter().map(|(rule, _)| rule)
    }

    pub(super) fn read(node: &Node, reader: &mut RuleReader) -> Result<Self> {
        if node
            .value
            .as_str()
            .is_some_and(|text| text.starts_with(char::is_alphabetic))
        {
            let source = CostSource::Usage(node.choice(&MEASURES)?);
            return Ok(Self::FromResponse(ResponseCost {
                source,
                default: 0,
                reserve: None,
            }));
        }
        if !node.value.is_object() {
            return node.number(1, MAX_AMOUNT).map(Self::Fixed);
        }
        let (kind, value) = &node.kind(fields::cost::KINDS, fields::cost::NAMES)?;
        let reserve = node.optional("reserve", |node| node.number(1, MAX_AMOUNT));
        let default = node
            .optional("default", Node::amount)
            .or(reserve)
            .unwrap_or(1);
        let source = match *kind {
            "response_header" => CostSource::Header(value.header_name()?),
            "response_trailer" => CostSource::Trailer(value.header_name()?),
            "response_metadata" => CostSource::Metadata(read_metadata_path(value)?),
            "response_body" => CostSource::Body(read_body_fields(value)?),
            _ if reserve.is_some() => {
                return node
                    .required("reserve")?
                    .fail("needs a cost that is learnt from the response");
            }
            "attribute" => {
                return Ok(Self::Attribute {
                    attribute: reader.attributes.resolve(value.text()?, value)?,
                    default,
                });
            }
            _ => {
                let rules = value.nonempty_list(|node| {
                    Ok((
                        reader.read(node, fields::rule_cost::NAMES)?,
                        node.required("cost")?.amount()?,
                    ))
                })?;
                return Ok(Self::ByRule { rules, default });
            }
        };
        Ok(Self::FromResponse(ResponseCost {
            source,
            default,
            reserve,
        }))
    }
}

fn read_body_fields(list: &Node) -> Result<Vec<BodyField>> {
    let fields = list.nonempty_list(|field| {
        let paths = if field.value.is_array() {
            field.nonempty_list(read_body_path)?
        } else {
            vec![read_body_path(field)?]
        };
        Ok(BodyField(paths))
    })?;
    if fields.iter().map(|field| field.0.len()).sum::<usize>() > MAX_BODY_PATHS {
        return list.fail(format!("has more than {MAX_BODY_PATHS} paths"));
    }
    Ok(fields)
}
