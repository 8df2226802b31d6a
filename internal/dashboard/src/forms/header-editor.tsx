import { Plus, X } from "lucide-preact";
import { Button, IconButton } from "../components/controls.tsx";

export interface HeaderRow {
  id: number;
  name: string;
  value: string;
}

/** Omits empty rows, and throws an error for the user if a name occurs twice. */
export function serializeHeaderRows(rows: HeaderRow[]): Record<string, string> {
  const header = new Map<string, string>();
  for (const { name, value } of rows.filter((row) => row.name || row.value)) {
    if (header.has(name)) throw new Error(`The header “${name}” occurs twice. Remove or rename one.`);
    header.set(name, value);
  }
  return Object.fromEntries(header);
}

export function HeaderEditor({ rows, onChange }: { rows: HeaderRow[]; onChange: (rows: HeaderRow[]) => void }) {
  const addRow = () => onChange([...rows, { id: (rows.at(-1)?.id ?? 0) + 1, name: "", value: "" }]);
  return (
    <div class="field">
      <div class="section-header">
        <h3>Headers</h3>
        <Button icon={Plus} variant="plain" onClick={addRow}>
          Add header
        </Button>
      </div>
      {rows.map((row, index) => (
        <div key={row.id} class="header-row">
          {(["name", "value"] as const).map((field) => (
            <input
              key={field}
              class="code"
              aria-label={`Header ${index + 1} ${field}`}
              placeholder={field}
              autocapitalize="off"
              value={row[field]}
              onInput={(event) => onChange(rows.with(index, { ...row, [field]: event.currentTarget.value }))}
            />
          ))}
          <IconButton
            label={`Remove header ${index + 1}`}
            icon={X}
            onClick={() => onChange(rows.toSpliced(index, 1))}
          />
        </div>
      ))}
    </div>
  );
}
