//! Sorts ClickHouse's errors by what the worker does next.
//!
//! The server's messages quote queries and values. So they are passed on only for a statement that holds no row, or
//! into a dead letter; otherwise the error's code and name must do, and `system.query_log` has the rest.

use std::error::Error as _;

use clickhouse::error::Error;
use deltaline_apply::sink::SinkError;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Request {
    Read,
    Insert,
    Change,
    Define,
}

/// The longest message that is passed on, in characters.
const QUOTED: usize = 600;

pub(super) fn classify(error: &Error, request: Request, origin: &str) -> SinkError {
    match error {
        Error::BadResponse(message) => of_answer(message, request, origin),
        Error::InvalidParams(_) => SinkError::Fatal(
            "a request to ClickHouse cannot be made: the user or password has a control character, or a table has \
             more columns than a URL can name"
                .into(),
        ),
        _ => {
            let cause = std::iter::successors(error.source(), |&cause| cause.source()).last();
            let cause = crate::with_protocol_hint(cause.map_or("the connection failed".into(), ToString::to_string));
            SinkError::Unavailable(format!("cannot reach ClickHouse at {origin}: {cause}"))
        }
    }
}

fn of_answer(message: &str, request: Request, origin: &str) -> SinkError {
    let digits = message.strip_prefix("Code: ").and_then(|rest| rest.split(|it: char| !it.is_ascii_digit()).next());
    let Some(code) = digits.and_then(|digits| digits.parse::<u32>().ok()) else {
        return SinkError::Unavailable(format!(
            "{origin} did not answer as ClickHouse does; check that this is its HTTP port, and any proxy before it"
        ));
    };
    let is_name = |word: &&str| word.len() > 3 && word.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'_');
    let ending = message.rsplit_once(" (version ").map_or(message, |(before, _)| before).trim_end();
    let name = ending.strip_suffix(')').and_then(|it| it.rsplit('(').next()).filter(is_name).unwrap_or("error");
    let quoted = || message.chars().take(QUOTED).collect::<String>();
    let what = match request {
        Request::Define => format!("ClickHouse answered: {}", quoted()),
        _ => format!("ClickHouse answered {name} (code {code})"),
    };
    let stop = |remedy: &str| SinkError::Fatal(format!("{what}; {remedy}"));
    match (code, request) {
        // UNKNOWN_USER, WRONG_PASSWORD, REQUIRED_PASSWORD, IP_ADDRESS_NOT_ALLOWED, AUTHENTICATION_FAILED
        (192..=195 | 516, _) => {
            SinkError::Fatal(format!("ClickHouse at {origin} refused the login ({name}); check the user and password"))
        }
        // ACCESS_DENIED
        (497, _) => stop("give the user the grants in docs/clickhouse.md"),
        // READONLY, SETTING_CONSTRAINT_VIOLATION
        (164 | 452, _) => stop("use a user that may write, and may change the settings in docs/clickhouse.md"),
        // UNKNOWN_DATABASE
        (81, _) => stop("create the database that the sink's URL names"),
        // NO_SUCH_COLUMN_IN_TABLE, UNKNOWN_IDENTIFIER, UNKNOWN_TABLE, INCORRECT_DATA
        (16 | 47 | 60 | 117, Request::Read | Request::Insert | Request::Change) => {
            stop("a table was dropped or altered while the worker ran; start the worker again")
        }
        // TOO_MANY_ROWS_OR_BYTES
        (396, Request::Read) => SinkError::TooLarge,
        // What a constraint or a materialized view says of a value: CANNOT_PARSE_TEXT, CANNOT_PARSE_DATE,
        // CANNOT_PARSE_DATETIME, ARGUMENT_OUT_OF_BOUND, CANNOT_CONVERT_TYPE, CANNOT_PARSE_NUMBER, TOO_LARGE_STRING_SIZE,
        // ILLEGAL_DIVISION, CANNOT_INSERT_NULL_IN_ORDINARY_COLUMN, FUNCTION_THROW_IF_VALUE_IS_NON_ZERO,
        // DECIMAL_OVERFLOW, VIOLATED_CONSTRAINT
        (6 | 38 | 41 | 69 | 70 | 72 | 131 | 153 | 349 | 395 | 407 | 469, Request::Insert) => {
            SinkError::Rejected(quoted())
        }
        // NO_ELEMENTS_IN_CONFIG, NO_ZOOKEEPER, CLUSTER_DOESNT_EXIST
        (139 | 225 | 701, Request::Define) => stop("check cluster and replicated in the sink's URL"),
        // BAD_ARGUMENTS, NUMBER_OF_ARGUMENTS_DOESNT_MATCH, ILLEGAL_TYPE_OF_ARGUMENT, ILLEGAL_COLUMN, UNKNOWN_FUNCTION,
        // UNKNOWN_IDENTIFIER, SYNTAX_ERROR, ILLEGAL_AGGREGATION, DATA_TYPE_CANNOT_BE_USED_IN_KEY
        (36 | 42..=44 | 46 | 47 | 62 | 184 | 549, Request::Define) => {
            stop("check order_by, partition_by, cluster and replicated in the sink's URL")
        }
        // UNKNOWN_FUNCTION, NOT_IMPLEMENTED, SYNTAX_ERROR, INCORRECT_QUERY, UNKNOWN_SETTING
        (46 | 48 | 62 | 80 | 115, _) => {
            stop("the sink needs a current ClickHouse, and an Atomic or Replicated database")
        }
        // Among them too many parts, too little memory, a replica that is read-only and a quorum that is not reached.
        _ => SinkError::Unavailable(what),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_dead_letter_gets_what_the_server_quoted() {
        let answer = |code, name| {
            let message =
                format!("Code: {code}. DB::Exception: at (PRIVATE). ({name}) (version 26.1.1 (official build))");
            of_answer(&message, Request::Insert, "http://h")
        };
        assert!(matches!(answer(469, "VIOLATED_CONSTRAINT"), SinkError::Rejected(text) if text.contains("PRIVATE")));
        for (code, name, passes) in
            [(252, "TOO_MANY_PARTS", true), (319, "UNKNOWN_STATUS", true), (497, "DENIED", false)]
        {
            let error = answer(code, name);
            assert_eq!(matches!(error, SinkError::Unavailable(_)), passes);
            assert!(error.to_string().contains(name) && !error.to_string().contains("PRIVATE"), "{error}");
        }
        let from_proxy = of_answer("<html>PRIVATE</html>", Request::Read, "http://h");
        assert!(matches!(from_proxy, SinkError::Unavailable(text) if !text.contains("PRIVATE")));
    }
}
