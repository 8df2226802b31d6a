import { ChevronLeft, ChevronRight, ChevronsLeft } from "lucide-preact";
import type { MessagePage } from "../api/queries.ts";
import { Button } from "../components/controls.tsx";
import { formatQuantity } from "../format/text.ts";
import { buildChangedLink, navigateTo, route } from "../state/route.ts";

// A cursor continues only forwards, so the page records where it came from. The first page has no cursor.
const previousCursors = new Map<string | undefined, string | undefined>();

function showPage(cursor: string | undefined): void {
  navigateTo(buildChangedLink({ page: cursor }));
  scrollTo(0, 0);
}

export function Pagination({ page }: { page: MessagePage | undefined }) {
  const { page: cursor } = route.value.parameters;
  const showNextPage = () => {
    previousCursors.set(page?.next_cursor, cursor);
    showPage(page?.next_cursor);
  };
  return (
    <nav class="pagination" aria-label="Pages">
      <small>{page && `${formatQuantity(page.messages.length, "message")} on this page`}</small>
      <Button icon={ChevronsLeft} disabled={!cursor} onClick={() => showPage(undefined)}>
        First
      </Button>
      <Button
        icon={ChevronLeft}
        disabled={!previousCursors.has(cursor)}
        onClick={() => showPage(previousCursors.get(cursor))}
      >
        Previous
      </Button>
      <Button
        icon={ChevronRight}
        aria-disabled={!page?.next_cursor}
        onClick={() => page?.next_cursor && showNextPage()}
      >
        Next
      </Button>
    </nav>
  );
}
