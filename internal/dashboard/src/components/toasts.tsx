import { signal } from "@preact/signals";
import { CircleCheck, TriangleAlert, X } from "lucide-preact";
import { IconButton } from "./controls.tsx";

/** The result of an action. A warning stays until it is dismissed. */
export interface Toast {
  text: string;
  isWarning?: boolean;
}

const successDurationMs = 8000;
const toasts = signal<(Toast & { id: number })[]>([]);
let nextId = 0;

function dismissToast(id: number): void {
  toasts.value = toasts.value.filter((toast) => toast.id !== id);
}

export function showToast(toast: Toast): void {
  const id = nextId++;
  toasts.value = [...toasts.value.slice(-2), { ...toast, id }];
  if (!toast.isWarning) setTimeout(() => dismissToast(id), successDurationMs);
}

export function Toasts() {
  return (
    <div class="toasts" role="log" aria-label="Results">
      {toasts.value.map(({ id, text, isWarning }) => (
        <div key={id} class="toast" data-color={isWarning ? "stalled" : "ok"}>
          {isWarning ? <TriangleAlert /> : <CircleCheck />}
          <p>{text}</p>
          <IconButton label="Dismiss" icon={X} onClick={() => dismissToast(id)} />
        </div>
      ))}
    </div>
  );
}
