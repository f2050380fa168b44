#!/bin/sh
# Packs the package, installs the tarball outside the checkout, and tests it there.
set -eu
package=$(cd "$(dirname "$0")" && pwd)
outside=$(mktemp -d)
trap 'rm -rf "$outside"' EXIT
export npm_config_audit=false npm_config_fund=false npm_config_update_notifier=false

cd "$package"
npm ci
TOOLSCRIPT_PROFILE=dev npm run build
npm pack --silent --pack-destination "$outside"

cd "$outside"
echo '{"private": true, "type": "module"}' >package.json
npm install --offline --ignore-scripts ./toolscript-*.tgz
npx --offline toolscript run -e '6 * 7' | grep 42
node -e 'new (require("toolscript").Runtime)().session().exec("6 * 7").then(({ text }) => console.log(text))' | grep 42

npm install --prefer-offline $(node -p "Object.entries(require('$package/package.json').devDependencies).map((each) => each.join('@')).join(' ')")
cp -R "$package/tests" "$package/benches" "$package/examples" "$package/../../docs" "$package/../../README.md" .
npx tsc --strict --skipLibCheck --module nodenext --target es2025 --lib es2025,esnext.disposable --types node \
    --rootDir . --outDir compiled tests/types.ts examples/*.ts
node --test --test-timeout 120000 --test-reporter dot tests/*.test.mjs
node --expose-gc benches/soak.mjs
