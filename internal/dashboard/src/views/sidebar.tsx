import { BookOpen, Eye, LayoutGrid, LogOut, Menu, Monitor, Moon, Sun } from "lucide-preact";
import { useState } from "preact/hooks";
import type { Queue, Session } from "../api/schema.d.ts";
import { IconButton, SegmentedControl } from "../components/controls.tsx";
import { healthLabels } from "../components/labels.tsx";
import { showToast } from "../components/toasts.tsx";
import { formatCompactCount } from "../format/text.ts";
import { ZoneSelect } from "../forms/zone-select.tsx";
import { displayZone, selectedZone, theme } from "../state/preferences.ts";
import { buildLink, route } from "../state/route.ts";
import { signOut } from "../state/session.ts";

function QueueLink({ queue }: { queue: Queue }) {
  const deadCount = queue.stats?.dead ?? 0;
  return (
    <a href={buildLink(queue.name)} aria-current={route.value.queue === queue.name} title={queue.name}>
      <span class="dot" data-color={queue.health} role="img" aria-label={healthLabels[queue.health]} />
      <span class="truncated">{queue.name}</span>
      {deadCount > 0 && (
        <span class="count" data-color="dead">
          {formatCompactCount(deadCount)} dead
        </span>
      )}
    </a>
  );
}

function Settings({ session }: { session: Session }) {
  return (
    <div class="settings">
      <ZoneSelect label="Show times in" value={displayZone.value} onChange={(zone) => (selectedZone.value = zone)} />
      <div class="section-header">
        <SegmentedControl
          label="Theme"
          value={theme.value}
          options={[
            { value: "system", label: <Monitor role="img" aria-label="System" /> },
            { value: "light", label: <Sun role="img" aria-label="Light" /> },
            { value: "dark", label: <Moon role="img" aria-label="Dark" /> },
          ]}
          onChange={(value) => (theme.value = value)}
        />
        <a class="button icon-button" data-variant="plain" href="v1/openapi.json" title="OpenAPI document">
          <BookOpen />
        </a>
        {session.method === "cookie" && (
          <IconButton
            label="Sign out"
            icon={LogOut}
            onClick={() => signOut().catch((error) => showToast({ text: error.message, isWarning: true }))}
          />
        )}
      </div>
    </div>
  );
}

interface SidebarProps {
  session: Session;
  queues: Queue[];
  isConnected: boolean;
}

/** On a narrow screen it is a menu, which closes when the route changes. */
export function Sidebar({ session, queues, isConnected }: SidebarProps) {
  const [expandedRoute, setExpandedRoute] = useState<typeof route.value>();
  const isExpanded = expandedRoute === route.value;
  return (
    <header class="sidebar" data-expanded={isExpanded}>
      <div class="brand">
        <img src="icon.svg" alt="" width={26} height={26} />
        <strong>delayq</strong>
        <span class="badge" data-color={isConnected ? "ok" : "unavailable"}>
          {isConnected ? "Live" : "Offline"}
        </span>
        <IconButton
          label="Menu"
          icon={Menu}
          aria-expanded={isExpanded}
          onClick={() => setExpandedRoute(isExpanded ? undefined : route.value)}
        />
      </div>
      <nav aria-label="Queues">
        {queues.length > 1 && (
          <a href="#/" aria-current={route.value.queue === undefined}>
            <LayoutGrid />
            All queues
          </a>
        )}
        {queues.map((queue) => (
          <QueueLink key={queue.name} queue={queue} />
        ))}
      </nav>
      {session.read_only && (
        <small class="access">
          <Eye /> Read-only access
        </small>
      )}
      <Settings session={session} />
    </header>
  );
}
