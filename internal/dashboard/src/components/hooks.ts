import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";

export const debounceMs = 200;

/** Returns value once it has been unchanged for debounceMs. */
export function useDebouncedValue<T>(value: T): T {
  const [debounced, setDebounced] = useState(value);
  useEffect(() => {
    const timer = setTimeout(() => setDebounced(value), debounceMs);
    return () => clearTimeout(timer);
  }, [value]);
  return debounced;
}

/** Calls onPress for a key without modifiers, unless the user is typing or a modal dialog is open. */
export function useShortcut(key: string, onPress: () => void): void {
  useLayoutEffect(() => {
    const handleKeyDown = (event: KeyboardEvent) => {
      if (event.key !== key || event.ctrlKey || event.metaKey || event.altKey) return;
      if (document.querySelector("dialog:modal, :is(input:not([type=checkbox], [type=radio]), select):focus")) return;
      event.preventDefault();
      onPress();
    };
    addEventListener("keydown", handleKeyDown);
    return () => removeEventListener("keydown", handleKeyDown);
  }, [key, onPress]);
}

/** Returns a ref for a dialog element, which is open while the component is mounted and then restores the focus. */
export function useDialog(method: "show" | "showModal") {
  const ref = useRef<HTMLDialogElement>(null);
  useLayoutEffect(() => {
    const opener = document.activeElement;
    const dialog = ref.current;
    dialog?.[method]();
    dialog?.querySelector<HTMLElement>("input:not([readonly]), [data-initial-focus]")?.focus();
    return () => {
      dialog?.close();
      if (opener instanceof HTMLElement) opener.focus({ preventScroll: true });
    };
  }, [method]);
  return ref;
}

export function useDocumentTitle(title: string): void {
  useLayoutEffect(() => {
    document.title = `${title} · delayq`;
  }, [title]);
}
