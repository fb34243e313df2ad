import { useEffect, useState } from "preact/hooks";

export type Theme = "light" | "dark";

const prefersDark = matchMedia("(prefers-color-scheme: dark)");

/** JupyterLab's or VS Code's choice where there is one, and otherwise the system's. */
function current(): Theme {
  const { jpThemeLight, vscodeThemeKind } = document.body.dataset;
  if (jpThemeLight) return jpThemeLight === "true" ? "light" : "dark";
  if (vscodeThemeKind) return vscodeThemeKind.includes("light") ? "light" : "dark";
  return prefersDark.matches ? "dark" : "light";
}

export function useTheme(): Theme {
  const [theme, setTheme] = useState(current);
  useEffect(() => {
    const follow = () => setTheme(current());
    const observer = new MutationObserver(follow);
    observer.observe(document.body, { attributes: true });
    prefersDark.addEventListener("change", follow);
    return () => {
      observer.disconnect();
      prefersDark.removeEventListener("change", follow);
    };
  }, []);
  return theme;
}
