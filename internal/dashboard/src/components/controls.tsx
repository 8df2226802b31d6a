import { Check, Copy, type LucideIcon } from "lucide-preact";
import type { ButtonHTMLAttributes, ComponentChildren } from "preact";
import { useId, useState } from "preact/hooks";

interface ButtonProps extends ButtonHTMLAttributes<HTMLButtonElement> {
  icon?: LucideIcon;
  variant?: "primary" | "danger" | "plain";
}

export function Button({ icon: Icon, variant, children, ...attributes }: ButtonProps) {
  return (
    <button type="button" class="button" data-variant={variant} {...attributes}>
      {Icon && <Icon />}
      {children}
    </button>
  );
}

export function IconButton({ label, ...props }: ButtonProps & { label: string; icon: LucideIcon }) {
  return <Button class="button icon-button" variant="plain" aria-label={label} title={label} {...props} />;
}

/** Renders nothing outside a secure context, where there is no Clipboard API. */
export function CopyButton({ label, text }: { label: string; text: string }) {
  const [isCopied, setIsCopied] = useState(false);
  if (!isSecureContext) return null;
  return (
    <IconButton
      label={isCopied ? "Copied" : label}
      icon={isCopied ? Check : Copy}
      onClick={() => navigator.clipboard.writeText(text).then(() => setIsCopied(true))}
      onBlur={() => setIsCopied(false)}
    />
  );
}

interface SegmentedControlProps<T extends string> {
  label: string;
  value: T;
  options: { value: T; label: ComponentChildren; disabled?: boolean }[];
  onChange: (value: T) => void;
}

/** A group of radio buttons in one row. */
export function SegmentedControl<T extends string>({ label, value, options, onChange }: SegmentedControlProps<T>) {
  const name = useId();
  return (
    <div class="segmented" role="radiogroup" aria-label={label}>
      {options.map((option) => (
        <label key={option.value}>
          <input
            type="radio"
            name={name}
            checked={option.value === value}
            disabled={option.disabled}
            onChange={() => onChange(option.value)}
          />
          {option.label}
        </label>
      ))}
    </div>
  );
}

interface TextFieldProps {
  label: string;
  value: string;
  onInput?: (value: string) => void;
  hint?: string;
  placeholder?: string;
  /** Refuses an empty value, and one with only whitespace. */
  required?: boolean;
  readOnly?: boolean;
}

export function TextField({ label, hint, onInput, ...attributes }: TextFieldProps) {
  const id = useId();
  return (
    <div class="field">
      <label for={id}>{label}</label>
      <input
        id={id}
        class="code"
        aria-describedby={hint && `${id}-hint`}
        pattern={attributes.required ? ".*\\S.*" : undefined}
        autocomplete="off"
        autocapitalize="off"
        spellcheck={false}
        onInput={(event) => onInput?.(event.currentTarget.value)}
        {...attributes}
      />
      {hint && <small id={`${id}-hint`}>{hint}</small>}
    </div>
  );
}
