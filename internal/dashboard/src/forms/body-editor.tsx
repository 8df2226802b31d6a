import { useId, useMemo } from "preact/hooks";
import { Button, SegmentedControl } from "../components/controls.tsx";
import { type BodyDraft, createHexDraft, createTextDraft, encodeDraft } from "../format/body-draft.ts";
import { formatJson, isJson } from "../format/json.ts";
import { formatQuantity } from "../format/text.ts";

export function BodyEditor({ value, onChange }: { value: BodyDraft; onChange: (value: BodyDraft) => void }) {
  const id = useId();
  const { bytes, textDraft, isValidJson } = useMemo(() => {
    const bytes = encodeDraft(value);
    const isText = value.mode === "text";
    return {
      bytes,
      textDraft: isText ? value : bytes && createTextDraft(bytes),
      isValidJson: isText && isJson(value.text),
    };
  }, [value]);
  const notes = [
    bytes ? formatQuantity(bytes.length, "byte") : "Not pairs of hexadecimal digits",
    isValidJson && "valid JSON",
    value.lineEnding === "\r\n" && "CRLF line endings",
    bytes && !textDraft && "not UTF-8, or with mixed line endings, so only hex keeps it exact",
  ];
  const changeMode = (mode: BodyDraft["mode"]) => {
    const draft = mode === "text" ? textDraft : bytes && createHexDraft(bytes);
    if (draft) onChange(draft);
  };
  return (
    <div class="field">
      <div class="section-header">
        <label for={id}>Body</label>
        {isValidJson && (
          <Button variant="plain" onClick={() => onChange({ ...value, text: formatJson(value.text) })}>
            Format JSON
          </Button>
        )}
        <SegmentedControl
          label="Encoding"
          value={value.mode}
          options={[
            { value: "text", label: "Text", disabled: !textDraft },
            { value: "hex", label: "Hex" },
          ]}
          onChange={changeMode}
        />
      </div>
      <textarea
        id={id}
        class="code"
        rows={5}
        spellcheck={false}
        autocapitalize="off"
        aria-describedby={`${id}-notes`}
        value={value.text}
        onInput={(event) => onChange({ ...value, text: event.currentTarget.value })}
      />
      <small id={`${id}-notes`}>{notes.filter(Boolean).join(" · ")}</small>
    </div>
  );
}
