// Generates src/api/schema.d.ts from the OpenAPI document: a type for each schema, and the
// interface Operations, which maps "METHOD /path" to the operation's query, body and response.
import { writeFile } from "node:fs/promises";
import { compile, type JSONSchema } from "json-schema-to-typescript";
import openapi from "../../../httpapi/openapi.json" with { type: "json" };

type Parameter = { name: string; in: string; required?: boolean; schema: JSONSchema };
type Payload = { content?: { "application/json"?: { schema: JSONSchema } } };
type Operation = {
  parameters?: (Parameter | { $ref: string })[];
  requestBody?: Payload;
  responses: Record<string, Payload>;
};
type Document = {
  paths: Record<string, Record<string, Operation>>;
  components: { parameters: Record<string, Parameter>; schemas: Record<string, JSONSchema> };
};

const { paths, components } = openapi as unknown as Document;

function createObjectSchema(properties: Record<string, JSONSchema>, required = Object.keys(properties)): JSONSchema {
  return { type: "object", additionalProperties: false, properties, required };
}

function getPayloadSchema(payload: Payload | undefined): JSONSchema {
  return payload?.content?.["application/json"]?.schema ?? { tsType: "undefined" };
}

function createOperationSchema({ parameters = [], requestBody, responses }: Operation): JSONSchema {
  const query = parameters
    .map((entry) => ("$ref" in entry ? components.parameters[entry.$ref.replace(/.*\//, "")] : entry))
    .filter((parameter): parameter is Parameter => parameter?.in === "query");
  return createObjectSchema({
    query: createObjectSchema(
      Object.fromEntries(query.map(({ name, schema }) => [name, schema])),
      query.filter(({ required }) => required).map(({ name }) => name),
    ),
    body: getPayloadSchema(requestBody),
    response: getPayloadSchema(responses[200] ?? responses[201]),
  });
}

const operations = Object.entries(paths).flatMap(([path, pathItem]) =>
  Object.entries(pathItem)
    .filter(([method]) => method !== "parameters")
    .map(([method, operation]) => [`${method.toUpperCase()} ${path}`, createOperationSchema(operation)]),
);
const problem = { $ref: "#/components/schemas/Problem" };
const schema = { ...createObjectSchema({ ...Object.fromEntries(operations), problem }), components };
await writeFile(
  new URL("../src/api/schema.d.ts", import.meta.url),
  `${await compile(schema, "Operations")}export type State = Message["state"];\n`,
);
