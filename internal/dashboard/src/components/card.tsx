import type { ComponentChildren } from "preact";

interface CardProps {
  title: string;
  subtitle?: string;
  controls?: ComponentChildren;
  children: ComponentChildren;
}

export function Card({ title, subtitle, controls, children }: CardProps) {
  return (
    <section class="card" aria-label={title}>
      <header>
        <div>
          <h2>{title}</h2>
          {subtitle && <small>{subtitle}</small>}
        </div>
        {controls}
      </header>
      {children}
    </section>
  );
}
