// The VS Code extension: it starts `nasdsl lsp` for .nas files. See docs/editor.md.
const { workspace } = require("vscode");
const { LanguageClient } = require("vscode-languageclient/node");

let client;

exports.activate = () => {
  const server = { command: workspace.getConfiguration("nasdsl").get("path"), args: ["lsp"] };
  const documentSelector = ["file", "untitled"].map((scheme) => ({ scheme, language: "nas" }));
  client = new LanguageClient("nasdsl", server, { documentSelector });
  return client.start();
};

exports.deactivate = () => client?.stop();
