// What Dash's own scripts put on the page.

interface Window {
  React: any;
  ReactDOM: any;
  dash_clientside: { set_props(id: string, properties: object): void };
}
