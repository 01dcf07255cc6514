use super::{assert_gives, converted, documents, order_thing, pipeline};

/// The transforms, the parameter's type and value, and the result.
const CASES: &str = r#"
{type: map, map: {s: 1, m: {a: [2]}}}                                   | string  | m        | {a: [2]}
{type: map, map: {s: 1}}                                                | string  | l        | !`l` is not one of s
{type: match, match: {patterns: [{literal: a, result: 1}, {type: regexp, regexp: a, result: 2}]}} | string | a | 1
{type: match, match: {patterns: [{literal: a, result: 1}, {type: regexp, regexp: a, result: 2}]}} | string | bab | 2
{type: match, match: {patterns: [{literal: a, result: 1}], fallbackValue: [x]}} | string | b | [x]
{type: match, match: {patterns: [{literal: a, result: 1}], fallbackTo: Input}}  | string | b | b
{type: math, math: {multiply: 3}}                                       | integer | 4        | 12
{type: math, math: {type: Multiply, multiply: 3}}                       | number  | 0.5      | 1.5
{type: math, math: {type: ClampMin, clampMin: 2}}                       | integer | 1        | 2
{type: math, math: {type: ClampMin, clampMin: 2}}                       | integer | 3        | 3
{type: math, math: {type: ClampMax, clampMax: 2}}                       | integer | 3        | 2
{type: math, math: {type: ClampMax, clampMax: 2}}                       | number  | 2.5      | 2.5
{type: math, math: {type: ClampMax, clampMax: 2}}                       | number  | 3.5      | 2
{type: string, string: {fmt: "a-%s"}}                                   | string  | b        | a-b
{type: string, string: {type: Format, fmt: "%[1]s/%[1]q 100%%"}}        | string  | b        | 'b/"b" 100%'
{type: string, string: {fmt: "%d"}}                                     | integer | 7        | "7"
{type: string, string: {fmt: "%03dGi"}}                                 | integer | 7        | 007Gi
{type: string, string: {fmt: "%.1f"}}                                   | number  | 0.26     | "0.3"
{type: string, string: {fmt: "%x"}}                                     | string  | hi       | "6869"
{type: string, string: {fmt: "%v"}}                                     | array   | [a, b]   | "[a b]"
{type: string, string: {fmt: "{%s} {{x}} \\"}}                          | string  | "{{y}}"  | '{{{y}}} {{x}} \'
{type: string, string: {type: TrimPrefix, trim: a}}                     | string  | aab      | ab
{type: string, string: {type: TrimSuffix, trim: b}}                     | string  | abb      | ab
{type: string, string: {type: Replace, replace: {search: a, replace: ""}}} | string | aba    | b
{type: string, string: {type: Join, join: {separator: ","}}}            | array   | [a, 1]   | "a,1"
{type: string, string: {type: Regexp, regexp: {match: '\d+'}}}          | string  | a12b3    | "12"
{type: string, string: {type: Regexp, regexp: {match: '(a)(\d)', group: 2}}} | string | a12  | "1"
{type: string, string: {type: Regexp, regexp: {match: z}}}              | string  | a        | !expected text
{type: string, string: {type: Convert, convert: ToUpper}}               | string  | a        | A
{type: string, string: {type: Convert, convert: ToLower}}               | string  | A        | a
{type: string, string: {type: Convert, convert: ToBase64}}              | string  | hi       | aGk=
{type: string, string: {type: Convert, convert: FromBase64}}            | string  | aGk=     | hi
{type: string, string: {type: Convert, convert: ToJson}}                | object  | {b: "<", a: 1} | '{"a":1,"b":"\u003c"}'
{type: string, string: {type: Convert, convert: ToSha1}}                | string  | abc      | a9993e364706816aba3e25717850c26c9cd0d89d
{type: string, string: {type: Convert, convert: ToSha256}}, {type: string, string: {fmt: "%.8s"}} | string | abc | ba7816bf
{type: string, string: {type: Convert, convert: ToSha512}}, {type: string, string: {fmt: "%.8s"}} | string | abc | ddaf35a1
{type: string, string: {type: Convert, convert: ToAdler32}}             | string  | abc      | "38600999"
{type: convert, convert: {toType: string}}                              | boolean | true     | "true"
{type: convert, convert: {toType: string}}                              | number  | 1.5      | "1.5"
{type: convert, convert: {toType: int}}                                 | string  | "42"     | 42
{type: convert, convert: {toType: int64}}                               | number  | 1.9      | 1
{type: convert, convert: {toType: int64}}                               | boolean | true     | 1
{type: convert, convert: {toType: int}}                                 | string  | x        | !not a number
{type: convert, convert: {toType: float64}}                             | string  | "1.5"    | 1.5
{type: convert, convert: {toType: float64, format: quantity}}           | string  | 500m     | 0.5
{type: convert, convert: {toType: float64, format: quantity}}           | string  | 1Gi      | 1073741824
{type: convert, convert: {toType: bool}}                                | string  | T        | true
{type: convert, convert: {toType: bool}}                                | integer | 2        | false
{type: convert, convert: {toType: bool}}                                | integer | 1        | true
{type: convert, convert: {toType: object, format: json}}                | string  | '{"a":1}' | {a: 1}
{type: convert, convert: {toType: array, format: json}}                 | string  | '[1]'    | [1]
{type: math, math: {multiply: 2}}, {type: convert, convert: {toType: string}}, {type: string, string: {fmt: "%sGi"}} | integer | 4 | 8Gi
"#;

#[test]
fn each_transform_gives_its_value_and_none_runs_without_a_source() {
    for case in CASES.trim().lines() {
        let [transforms, sort, value, expected] = case.split(" | ").map(str::trim).collect::<Vec<_>>()[..] else {
            panic!("{case}")
        };
        let resources = format!(
            "resources: [{{name: b, base: {{apiVersion: a.org/v1, kind: B, spec: {{out: base}}}},
              patches: [{{fromFieldPath: spec.in, toFieldPath: spec.out, transforms: [{transforms}]}}]}}]"
        );
        for spec in [pipeline(&resources), resources] {
            let conversion = converted(&documents(&format!("in: {{type: {sort}}}"), &spec));
            assert_eq!(conversion.notes, [], "{case}");
            let made = order_thing(&conversion, &format!("in: {value}"), "{}");
            assert_gives(&conversion, &made, "/spec/out", expected);
            assert_gives(&conversion, &order_thing(&conversion, "{}", "{}"), "/spec/out", "base");
        }
    }
}
