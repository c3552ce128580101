//! What requests reserve, which model they are for, and how they are edited.

use super::*;
use crate::limit::MAX_AMOUNT;
use crate::testing::test;

/// A call to `large` with these further fields.
fn with(fields: &str) -> String {
    format!(
        r#"{{"model":"large"{}{fields}}}"#,
        if fields.is_empty() { "" } else { "," }
    )
}

#[test]
fn a_call_reserves_the_most_output_that_any_backend_could_read_in_it() {
    for (path, fields, output) in [
        (
            MESSAGES,
            r#""max_tokens":10,"max_completion_tokens":"70","N":3"#,
            210,
        ),
        (CHAT, r#""max_tokens":null,"max_completion_tokens":70"#, 70),
        (
            GEMINI,
            r#""generation_config":{"maxOutputTokens":50,"candidateCount":2}"#,
            100,
        ),
        ("/model/large/invoke", r#""max_gen_len":60"#, 60),
        (
            "/api/chat",
            r#""options":{"num_predict":-1},"tools":[{"max_tokens":1}]"#,
            4096,
        ),
        (CHAT, r#""max_tokens":1e30,"n":1e30"#, MAX_AMOUNT),
        ("/v1/embeddings", "", 0),
        // Some backend finds no maximum in each of these.
        (CHAT, r#""MAX_TOKENS":1"#, 4096),
        (CHAT, r#""max_tokens":1,"max_tokens":null"#, 4096),
        (RESPONSES, r#""max_tokens":1"#, 4096),
        (
            GEMINI,
            r#""generationConfig":{"maxOutputTokens":1},"generationConfig":{}"#,
            4096,
        ),
    ] {
        let reserved = send(path, with(fields))
            .call()
            .reservation(Measure::OutputTokens);
        assert_eq!(reserved, output, "{fields}");
    }
}

#[test]
fn base64_is_reserved_as_a_file_in_any_field_but_the_prompt() {
    let (file, text) = ("QUJD".repeat(200_000), "some words. ".repeat(1000));
    for (part, tokens) in [
        (
            json!({"image_url": {"url": format!("data:image/png;base64,{file}")}}),
            1600,
        ),
        (json!({"attachment": {"payload": file}}), 1600),
        (json!({"source": {"data": text}}), 3000),
        (json!({"text": file}), 200_000),
    ] {
        let sent = send(
            CHAT,
            json!({"model": "large", "messages": [{"content": [part]}]}),
        );
        assert_eq!(sent.call().reservation(Measure::InputTokens), tokens + 2);
    }
}

#[test]
fn work_whose_cost_no_answer_states_is_unmetered_and_counting_tokens_is_free() {
    for (path, fields, is_unmetered) in [
        (RESPONSES, r#""background":true"#, true),
        (RESPONSES, r#""Background":"true""#, true),
        (RESPONSES, r#""input_file_id":"f""#, true),
        ("/v1/fine_tuning/jobs", "", true),
        ("/proxy/train", r#""training_file":"f""#, true),
        ("/v1/threads/t/runs", "", true),
        ("/v1beta/models/large:batchGenerateContent", "", true),
        ("/sessions/v1/responses", r#""background":false"#, false),
        (RESPONSES, r#""background":"transparent""#, false),
    ] {
        let refusal = send(path, with(fields)).refusal;
        assert_eq!(
            refusal,
            is_unmetered.then_some(Code::Unmetered),
            "{path} {fields}"
        );
    }
    for (path, answer) in [
        (
            "/v1/responses/input_tokens",
            json!({"object": "response.input_tokens", "input_tokens": 9}),
        ),
        (
            "/v1/messages/count_tokens?beta=true",
            json!({"input_tokens": 9}),
        ),
        (
            "/v1beta/models/large:countTokens",
            json!({"totalTokens": 9}),
        ),
        (
            "/v1/publishers/anthropic/models/count-tokens:rawPredict",
            json!({"input_tokens": 9}),
        ),
        ("/model/large/count-tokens", json!({"inputTokens": 9})),
        (
            "/v1/tokenize",
            json!({"tokens": [1], "token_strings": ["a"]}),
        ),
    ] {
        let sent = send(
            path,
            with(r#""tools":[{"type":"web_search"}],"service_tier":"priority""#),
        );
        assert_eq!((sent.reserved(), sent.cost(answer)), (0, 0), "{path}");
        // A server that takes the path for something else is paid all the same.
        assert_eq!(
            sent.cost(json!({"usage": {"input_tokens": 1, "output_tokens": 1}})),
            18
        );
    }
    for path in [
        "/v1/messages;/count_tokens",
        "/v1/messages%3F/messages/count_tokens",
        "/v1/messages?/messages/count_tokens",
    ] {
        assert!(send(path, with("")).reserved() > 0, "{path}");
    }
}

#[test]
fn the_model_is_the_one_that_runs() {
    let arn = "arn%3Aaws%3Abedrock%3Aus-east-1%3A1%3A";
    let mut document = document();
    document["llm"]["models"]["large"]["names"] =
        json!(["arn:aws:bedrock:us-east-1:1:application-inference-profile/x1"]);
    let policy = testing::policy(document.clone());
    for (path, body, model) in [
        (
            "/openai/deployments/large/chat/completions",
            "small",
            "large",
        ),
        (
            "/openai/deployments/small/chat/completions",
            "large",
            "large",
        ),
        (
            "/openai/deployments/small/chat/completions",
            "ignored",
            "small",
        ),
        (
            "/v1beta/models/large%3AstreamGenerateContent?alt=sse",
            "models/small",
            "large",
        ),
        (
            "/v1/projects/p/locations/l/publishers/anthropic/models/large:rawPredict",
            "",
            "large",
        ),
        ("/model/large/converse-stream", "", "large"),
        (
            &format!("/model/{arn}inference-profile%2Flarge/invoke"),
            "",
            "large",
        ),
        (
            &format!("/model/{arn}application-inference-profile%2Fx1/converse"),
            "",
            "large",
        ),
        ("/deployments/large/v1/chat/completions", "small", "small"),
    ] {
        let sent = Sent::under(&policy, path, &[], &json!({"model": body}).to_string());
        assert_eq!((sent.refusal, sent.model()), (None, model), "{path}");
    }
    for (path, fields) in [
        ("/openai/deployments/other/chat/completions", ""),
        (CHAT, r#""models":["small","other"]"#),
        (
            MESSAGES,
            r#""tools":[{"type":"advisor_20260301","model":"other"}]"#,
        ),
        (MESSAGES, r#""fallbacks":[{"model":"other"}]"#),
    ] {
        assert_eq!(
            send(path, with(fields)).refusal,
            Some(Code::UnknownModel),
            "{fields}"
        );
    }

    let leaving = "/openai/deployments/small/../../v1/chat/completions";
    assert_eq!(
        send(leaving, r#"{"model":"other"}"#).refusal,
        Some(Code::UnknownModel)
    );

    document["identity"] = json!({"model": [{"body": "model"}]});
    let path = "/openai/deployments/large/chat/completions";
    assert_eq!(
        Sent::under(
            &testing::policy(document.clone()),
            path,
            &[],
            r#"{"model":"small"}"#
        )
        .model(),
        "small"
    );
    document["identity"] = json!({"model": [{"path_param": "model"}]});
    document["limits"][0]["match"] = json!([{"paths": ["/model/{model}/**"]}]);
    let path = format!("/model/{arn}application-inference-profile%2Fx1/converse");
    let sent = Sent::under(&testing::policy(document), &path, &[], "{}");
    assert_eq!((sent.refusal, sent.model()), (None, "large"));
}

#[test]
fn a_rule_holds_for_each_model_that_a_request_names_and_an_exception_only_for_all() {
    let mut document = document();
    let of = |model| json!([{"attributes": {"model": [model]}}]);
    document["limits"] = json!([
        {"name": "matched", "per": [], "limit": 1, "window": "1d", "match": of("large")},
        {"name": "excepted", "per": [], "limit": 1, "window": "1d", "except": of("small")},
    ]);
    let policy = testing::policy(document);
    for (body, matching) in [
        (json!({"model": "small", "models": ["small"]}), 0),
        (json!({"model": "small", "models": ["large"]}), 2),
        (
            json!({"model": "small", "tools": [{"type": "advisor_20260301", "model": "large"}]}),
            2,
        ),
    ] {
        let sent = Sent::under(&policy, CHAT, &[], &body.to_string());
        assert_eq!(
            sent.request.matcher(&policy).matching_limits().count(),
            matching,
            "{body}"
        );
    }
}

#[test]
fn a_stream_of_completions_asks_for_usage_in_every_reading() {
    for (fields, edited, hides_usage) in [
        (
            r#""stream":true "#,
            r#""stream":true ,"stream_options":ASKING"#,
            true,
        ),
        (
            r#""stream_options":null, "stream":1"#,
            r#""stream_options":ASKING, "stream":1"#,
            true,
        ),
        (
            r#""stream":true,"stream_options":{ "z":1, "include_usage":true,"Include_Usage":false}"#,
            r#""stream":true,"stream_options":{ "z":1, "include_usage":true,"Include_Usage":true}"#,
            false,
        ),
        (
            r#""stream":true,"stream_options":ASKING,"stream_options":{}"#,
            r#""stream":true,"stream_options":ASKING,"stream_options":ASKING"#,
            false,
        ),
        (
            r#""stream":true,"Stream_Options":ASKING"#,
            r#""stream":true,"Stream_Options":ASKING,"stream_options":ASKING"#,
            true,
        ),
        (
            r#""stream":true,"stream-options":{"z":1}"#,
            r#""stream":true,"stream-options":{"z":1,"include_usage":true},"stream_options":ASKING"#,
            true,
        ),
        (r#""stream":false"#, r#""stream":false"#, false),
    ] {
        let body = |fields: &str| {
            format!(
                "\u{feff}{}\n",
                with(&fields.replace("ASKING", r#"{"include_usage":true}"#))
            )
        };
        let sent = send(CHAT, body(fields));
        assert_eq!(
            (&sent.body, sent.call().hides_usage),
            (&body(edited), hides_usage)
        );
    }
    for (path, body) in [
        (MESSAGES, with(r#""stream":true"#)),
        (CHAT, r#"{"model":"strict","stream":true}"#.into()),
    ] {
        let sent = send(path, &body);
        assert_eq!((&sent.body, sent.call().hides_usage), (&body, false));
    }
}

#[test]
fn a_lowered_maximum_holds_in_every_reading_and_every_other_byte_stays() {
    for (path, fields, lowered) in [
        (
            CHAT,
            r#" "max_tokens" : 32000 "#,
            r#" "max_tokens" : 2000 "#,
        ),
        (
            CHAT,
            r#""max_tokens":9000,"Max_Tokens":"8000","max_tokens":5"#,
            r#""max_tokens":2000,"Max_Tokens":2000,"max_tokens":5"#,
        ),
        (
            CHAT,
            r#""max_tokens":9000,"max_tokens":null"#,
            r#""max_tokens":2000,"max_tokens":2000"#,
        ),
        (
            CHAT,
            r#""max_tokens":null,"max_completion_tokens":9e3"#,
            r#""max_tokens":null,"max_completion_tokens":2000"#,
        ),
        (
            CHAT,
            r#""MAX_TOKENS":9000"#,
            r#""MAX_TOKENS":2000,"max_completion_tokens":2000"#,
        ),
        (CHAT, r#""max\u005ftokens":-1"#, r#""max\u005ftokens":2000"#),
        (
            CHAT,
            r#""stream_options":{},"stream":true,"max_tokens":9000"#,
            r#""stream_options":{"include_usage":true},"stream":true,"max_tokens":2000"#,
        ),
        (
            CHAT,
            r#""stream":true"#,
            r#""stream":true,"stream_options":{"include_usage":true},"max_completion_tokens":2000"#,
        ),
        (
            CHAT,
            r#""models":["strict"]"#,
            r#""models":["strict"],"max_tokens":2000"#,
        ),
        (RESPONSES, "", r#""max_output_tokens":2000"#),
        (
            MESSAGES,
            r#""max_tokens":9000,"fallbacks":[{"model":"small","max_tokens":8000}]"#,
            r#""max_tokens":2000,"fallbacks":[{"model":"small","max_tokens":2000}]"#,
        ),
        (GEMINI, "", r#""generationConfig":{"maxOutputTokens":2000}"#),
        (
            GEMINI,
            r#""generation_config":{"max_output_tokens":9000},"generationConfig":null"#,
            r#""generation_config":{"max_output_tokens":2000},"generationConfig":{"maxOutputTokens":2000}"#,
        ),
        (
            "/model/large/converse",
            r#""inferenceConfig":{ }"#,
            r#""inferenceConfig":{ "maxTokens":2000}"#,
        ),
        (
            "/api/generate",
            r#""options":{"seed":1}"#,
            r#""options":{"seed":1,"num_predict":2000}"#,
        ),
    ] {
        let sent = send(path, with(fields));
        let edited = sent.call().lowered_to(2000).apply(sent.body.as_bytes());
        assert_eq!(String::from_utf8(edited).unwrap(), with(lowered));
    }
    let copies = [r#""max_tokens":1"#; 17].join(",");
    assert_eq!(
        send(CHAT, with(&copies)).refusal,
        Some(Code::AmbiguousAttribute)
    );
}

#[test]
fn a_maximum_is_lowered_only_to_what_is_of_use_and_never_in_a_signed_body() {
    let within = |sent: Sent, room| {
        sent.call()
            .maximum_within(Measure::OutputTokens, room, 32_000)
    };
    let plain = with(r#""max_tokens":32000"#);
    let thinking = with(r#""max_tokens":32000,"thinking":{"budget_tokens":5000}"#);
    assert_eq!(within(send(CHAT, &plain), 1024), Some(1024));
    assert_eq!(within(send(CHAT, &plain), 1023), None);
    assert_eq!(
        within(send(CHAT, with(r#""max_tokens":32000,"n":3"#)), 9002),
        Some(3000)
    );
    assert_eq!(within(send(MESSAGES, &thinking), 6024), Some(6024));
    assert_eq!(within(send(MESSAGES, &thinking), 6023), None);
    assert_eq!(within(send("/unknown", with("")), 2000), None);
    let mut document = document();
    let signature = [("authorization", "AWS4-HMAC-SHA256 Credential=a")];
    assert_eq!(
        within(
            Sent::under(&testing::policy(document.clone()), CHAT, &signature, &plain),
            2000
        ),
        None
    );
    document["llm"]["lower_max_tokens"] = false.into();
    assert_eq!(
        within(
            Sent::under(&testing::policy(document), CHAT, &[], &plain),
            2000
        ),
        None
    );
}

#[test]
fn text_does_not_pass_for_a_file_and_a_schema_s_names_count() {
    let (letters, prose) = ("QUJD".repeat(5000), "some words. ".repeat(1000));
    for (fields, least) in [
        (
            json!({"tools": [{"function": {"description": letters}}]}),
            5000,
        ),
        (
            json!({"tools": [{"input_schema": {"properties": {"n".repeat(800): {}}}}]}),
            200,
        ),
        (json!({"response_format": format!("data: {prose}")}), 3000),
        (json!({"response_format": letters + &prose}), 8000),
    ] {
        let sent = send("/model/large/invoke", fields);
        assert!(
            sent.call().reservation(Measure::InputTokens) >= least,
            "{least}"
        );
    }
}

#[test]
fn a_form_or_a_path_of_two_kinds_is_never_metered_too_low() {
    let policy = testing::policy(document());
    let label = [("content-type", "application/x-www-form-urlencoded")];
    let form = |path, model| {
        Sent::under(
            &policy,
            path,
            &label,
            &format!("model={model}&input={}", "a".repeat(4000)),
        )
    };
    assert_eq!(
        form("/v1/audio/speech", "voice").refusal,
        Some(Code::Unmetered)
    );
    let chat = form(CHAT, "large");
    assert!(chat.call().reservation(Measure::InputTokens) > 1000);
    assert_eq!(
        chat.call()
            .maximum_within(Measure::OutputTokens, 2000, 4096),
        None
    );
    for (path, refusal) in [
        (
            "/v1/chat/completions;%2Faudio%2Fspeech",
            Some(Code::Unmetered),
        ),
        ("/v1/responses;%2Fcompletions", Some(Code::Unmetered)),
        ("/v1/chat/completions;v=1", None),
    ] {
        assert_eq!(send(path, with("")).refusal, refusal, "{path}");
    }
}
