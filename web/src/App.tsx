import { useEffect } from "preact/hooks";
import type { Host } from "./api";
import { useStatus } from "./info";
import { Notice } from "./parts/Notice";
import { useTheme } from "./theme";
import { useView } from "./view";
import { Workspace } from "./Workspace";

export function App({ host }: { host: Host }) {
  const theme = useTheme();
  const [view, update] = useView(host.isWholePage);
  const { info, error, epoch, refresh } = useStatus(host, view.stash);
  useEffect(() => {
    if (host.isWholePage && info) document.title = `${info.title} · mqttstash`;
  }, [host, info]);
  const trouble = error ?? (info?.trouble && `Not recording: ${info.trouble}. Trying again.`);
  return (
    <div class="app" data-theme={theme} data-framed={!host.isWholePage}>
      {trouble && (
        <p class="banner" role="alert">
          {trouble}
        </p>
      )}
      {info?.stash ? (
        <Workspace
          key={info.stash}
          {...{ host, info, epoch, refresh, theme, view, update }}
          isAnswering={!error}
        />
      ) : info ? (
        <Notice title={`There is no stash in ${info.title}`}>
          Record or import messages, and they will show here.
        </Notice>
      ) : (
        !error && <Notice title="Loading…" />
      )}
    </div>
  );
}
