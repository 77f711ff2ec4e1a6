"""pydantic-core is written in Rust, with PyO3. It parses JSON here, and calls back into Python."""

import json

import planted
from pydantic_core import SchemaValidator, core_schema

item = core_schema.no_info_after_validator_function(lambda value: value % 97, core_schema.int_schema(ge=0))
validator = SchemaValidator(core_schema.list_schema(core_schema.dict_schema(core_schema.str_schema(), item)))
document = json.dumps([{"count": number, "price": 3 * number} for number in range(30_000)])


def planted_hot():
    return sum(row["price"] for row in validator.validate_json(document))


for _ in range(80):
    with planted.timed():
        result = planted_hot()
    print(result)
