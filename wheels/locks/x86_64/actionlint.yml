# Written by `nox -s lock`. Each url is relative to the channel, so install it through nox.
version: 1
metadata:
  content_hash: {linux-64: 69783a56e15dc2cf4cc09715cebf8327dde6be8942dcdfe089569374fd5a5198}
  channels:
  - url: conda-forge
    used_env_vars: []
  platforms: [linux-64]
  sources: [environment.yml]
  custom_metadata: {input_sha256: 5c0645d3d5fd7e56a62015255e3d77e55e3d360a778b2bca0676b70bb8854422}
package:
- name: _openmp_mutex
  version: '4.5'
  manager: conda
  platform: linux-64
  dependencies: {__glibc: '>=2.17,<3.0.a0', libgomp: '>=7.5.0'}
  url: linux-64/_openmp_mutex-4.5-20_gnu.conda
  hash: {md5: a9f577daf3de00bca7c3c76c0ecbd1de, sha256: 1dd3fffd892081df9726d7eb7e0dea6198962ba775bd88842135a4ddb4deb3c9}
  category: main
  optional: false
- name: actionlint
  version: 1.7.12
  manager: conda
  platform: linux-64
  dependencies: {__glibc: '>=2.17,>=2.17,<3.0.a0', libgcc: '>=14'}
  url: linux-64/actionlint-1.7.12-h8bc977c_0.conda
  hash: {md5: bab393750db08f50eebaf96f50d18734, sha256: 1fff5ee0d83045ef90104ca83f52b4c44feb4ab2036fc7903fe9733f50721209}
  category: main
  optional: false
- name: libgcc
  version: 16.2.0
  manager: conda
  platform: linux-64
  dependencies: {__glibc: '>=2.17,<3.0.a0', _openmp_mutex: '>=4.5'}
  url: linux-64/libgcc-16.2.0-ha9f2e26_7.conda
  hash: {md5: 735629b400b70eeab21a2ba8f5b1c2ce, sha256: e031634c3a928f9594eba868bc46ef5230d6571a364a0c63215b06c4563bfcea}
  category: main
  optional: false
- name: libgomp
  version: 16.2.0
  manager: conda
  platform: linux-64
  dependencies: {__glibc: '>=2.17,<3.0.a0'}
  url: linux-64/libgomp-16.2.0-he0feb66_7.conda
  hash: {md5: d904c7ddd95e026254b4b80808ee9e12, sha256: 92a0bb350c7be6a4eedcb4e111c60aefd176018e6b1c009a6e025dbe9bbcd758}
  category: main
  optional: false
