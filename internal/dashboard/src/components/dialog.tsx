import { signal } from "@preact/signals";
import { useMutation } from "@tanstack/preact-query";
import { X } from "lucide-preact";
import type { ComponentChildren, VNode } from "preact";
import { useId, useLayoutEffect } from "preact/hooks";
import { queryClient } from "../api/queries.ts";
import { Button, IconButton } from "./controls.tsx";
import { Notice } from "./feedback.tsx";
import { useDialog } from "./hooks.ts";
import { showToast, type Toast } from "./toasts.tsx";

const activeDialog = signal<VNode | null>(null);

export function openDialog(dialog: VNode): void {
  activeDialog.value = dialog;
}

function closeDialog(): void {
  activeDialog.value = null;
}

addEventListener("hashchange", closeDialog);

export function ActiveDialog() {
  useLayoutEffect(() => closeDialog, []); // A dialog does not outlast the session.
  return activeDialog.value;
}

interface FormDialogProps {
  title: string;
  submitLabel: string;
  isDestructive?: boolean;
  isWide?: boolean;
  /** Resolves with the result to show after the dialog closes. A rejection is shown in the dialog. */
  onSubmit: () => Promise<Toast | undefined>;
  children: ComponentChildren;
}

/** A modal form. Every query is refetched after a submission, because even a failed one can have changed data. */
export function FormDialog({ title, submitLabel, isDestructive, isWide, onSubmit, children }: FormDialogProps) {
  const ref = useDialog("showModal");
  const titleId = useId();
  const { mutate, isPending, error } = useMutation({
    // The hook reads new options only after a paint, so onSubmit there could lack the last keystroke.
    mutationFn: (submit: FormDialogProps["onSubmit"]) => submit(),
    onSuccess: (toast) => {
      if (ref.current) closeDialog();
      if (toast) showToast(toast);
    },
    onSettled: () => void queryClient.invalidateQueries(),
  });
  const submitForm = (event: Event) => {
    event.preventDefault();
    if (!isPending) mutate(onSubmit);
  };
  return (
    <dialog
      ref={ref}
      class="modal"
      data-wide={isWide}
      aria-labelledby={titleId}
      closedby={isPending ? "none" : "closerequest"}
      onCancel={(event) => (isPending ? event.preventDefault() : closeDialog())}
    >
      <form onSubmit={submitForm}>
        <header>
          <h2 id={titleId}>{title}</h2>
          <IconButton label="Close" icon={X} disabled={isPending} onClick={closeDialog} />
        </header>
        <div class="modal-body">{children}</div>
        <footer>
          {error && <Notice level="error">{error.message}</Notice>}
          <Button data-initial-focus disabled={isPending} onClick={closeDialog}>
            Back
          </Button>
          <Button type="submit" variant={isDestructive ? "danger" : "primary"} aria-disabled={isPending}>
            {isPending ? "Working…" : submitLabel}
          </Button>
        </footer>
      </form>
    </dialog>
  );
}
