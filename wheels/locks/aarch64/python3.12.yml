# Written by `nox -s lock`. Each url is relative to the channel, so install it through nox.
version: 1
metadata:
  content_hash: {linux-aarch64: bdb65f6ed9e1a8ff4fba661215cf1a276995997a8156e878f306673634db839f}
  channels:
  - url: conda-forge
    used_env_vars: []
  platforms: [linux-aarch64]
  sources: [environment.yml]
  custom_metadata: {input_sha256: b0494039d579e9063de07372a239979a1fcc4c3969573bd09d00caaae23bdbfb}
package:
- name: _openmp_mutex
  version: '4.5'
  manager: conda
  platform: linux-aarch64
  dependencies: {libgomp: '>=7.5.0'}
  url: linux-aarch64/_openmp_mutex-4.5-20_gnu.conda
  hash: {md5: 468fd3bb9e1f671d36c2cbc677e56f1d, sha256: a2527b1d81792a0ccd2c05850960df119c2b6d8f5fdec97f2db7d25dc23b1068}
  category: main
  optional: false
- name: bzip2
  version: 1.0.8
  manager: conda
  platform: linux-aarch64
  dependencies: {libgcc: '>=14'}
  url: linux-aarch64/bzip2-1.0.8-h4777abc_10.conda
  hash: {md5: fd544ef1c672d645bf78e5819cbb8f91, sha256: 24eacc8a20fd7c4616566178562bef7f9344eb4a8700cfc3180fa75a6ff9d39f}
  category: main
  optional: false
- name: ca-certificates
  version: 2026.10.18
  manager: conda
  platform: linux-aarch64
  dependencies: {__unix: ''}
  url: noarch/ca-certificates-2026.10.18-hbd8a1cb_0.conda
  hash: {md5: f9f6a9cf041f31438b034dac016e6429, sha256: d65aa0c8990f34e1e86e6b505c8a149fea6cfbfcccef087a77c0bcb0b4fbe159}
  category: main
  optional: false
- name: icu
  version: '78.3'
  manager: conda
  platform: linux-aarch64
  dependencies: {libgcc: '>=14', libstdcxx: '>=14'}
  url: linux-aarch64/icu-78.3-py311h3512406_2.conda
  hash: {md5: b35bbb1b957440ed742f35fb96eb7f1c, sha256: 54d921defd947adb58a90e10203d3bfe6c1f209f5f1a1ad2c6a9f7617f2fb59e}
  category: main
  optional: false
- name: ld_impl_linux-aarch64
  version: 2.46.1
  manager: conda
  platform: linux-aarch64
  dependencies: {zstd: '>=1.5.7,<1.6.0a0'}
  url: linux-aarch64/ld_impl_linux-aarch64-2.46.1-default_h1979696_103.conda
  hash: {md5: ca781d8b499c39ddfe10e55a0347d6d9, sha256: 516808982ad26ebdc4a9d8f71ee86ea55d0bc95382b7bca80620e0ac220971f3}
  category: main
  optional: false
- name: libexpat
  version: 2.8.5
  manager: conda
  platform: linux-aarch64
  dependencies: {libgcc: '>=15'}
  url: linux-aarch64/libexpat-2.8.5-h4154aff_0.conda
  hash: {md5: e5a973222327d9183c25eddfc3a80828, sha256: d155b9ee74abac0865095a66ebb008be967937a6deea6e7666ba01ead4a155fc}
  category: main
  optional: false
- name: libffi
  version: 3.5.2
  manager: conda
  platform: linux-aarch64
  dependencies: {libgcc: '>=14'}
  url: linux-aarch64/libffi-3.5.2-h376a255_0.conda
  hash: {md5: 2f364feefb6a7c00423e80dcb12db62a, sha256: 3df4c539449aabc3443bbe8c492c01d401eea894603087fca2917aa4e1c2dea9}
  category: main
  optional: false
- name: libgcc
  version: 16.2.0
  manager: conda
  platform: linux-aarch64
  dependencies: {_openmp_mutex: '>=4.5'}
  url: linux-aarch64/libgcc-16.2.0-h205dda4_7.conda
  hash: {md5: 489d5c9dc62265b3f6a57f9a106f1caf, sha256: eae7a3449d5a3b5351c5427137c076cc3fc826645c7bfc42dc10772b783826f1}
  category: main
  optional: false
- name: libgcc-ng
  version: 16.2.0
  manager: conda
  platform: linux-aarch64
  dependencies: {libgcc: 16.2.0}
  url: linux-aarch64/libgcc-ng-16.2.0-he9431aa_7.conda
  hash: {md5: 2fb8fda15618277477f6dfd0e3c0d4a9, sha256: d7502682cfce6f51aabd40bba63cd6b46db3d3e4b67abdb00f54ae72332523db}
  category: main
  optional: false
- name: libgomp
  version: 16.2.0
  manager: conda
  platform: linux-aarch64
  dependencies: {}
  url: linux-aarch64/libgomp-16.2.0-h8acb6b2_7.conda
  hash: {md5: 259ded79ac497cfbcf5434540e8b81b6, sha256: 4406fd67c5beeb99b9372f9bf07aa3e40ca141e337eceebac3ff64aa72799494}
  category: main
  optional: false
- name: liblzma
  version: 5.8.3
  manager: conda
  platform: linux-aarch64
  dependencies: {libgcc: '>=14'}
  url: linux-aarch64/liblzma-5.8.3-he30d5cf_1.conda
  hash: {md5: e0e6411a60d00186eec7c73f4118ab67, sha256: f760669fd1cea27f689f411c0d5488e26ce50e382c9b63e4ad348f959850124a}
  category: main
  optional: false
- name: libnsl
  version: 2.0.1
  manager: conda
  platform: linux-aarch64
  dependencies: {libgcc: '>=13'}
  url: linux-aarch64/libnsl-2.0.1-h86ecc28_1.conda
  hash: {md5: d5d58b2dc3e57073fe22303f5fed4db7, sha256: c0dc4d84198e3eef1f37321299e48e2754ca83fd12e6284754e3cb231357c3a5}
  category: main
  optional: false
- name: libsqlite
  version: 3.53.4
  manager: conda
  platform: linux-aarch64
  dependencies: {icu: '>=78.3,<79.0a0', libgcc: '>=15', libzlib: '>=1.3.2,<2.0a0'}
  url: linux-aarch64/libsqlite-3.53.4-h399dd60_1.conda
  hash: {md5: 27e16aa1f45c787aa181549be6f209f4, sha256: fae75e68e9dbc3c90dcf93d4bae6315f1330c95aaf1404a721e8468266c23475}
  category: main
  optional: false
- name: libstdcxx
  version: 16.2.0
  manager: conda
  platform: linux-aarch64
  dependencies: {libgcc: 16.2.0}
  url: linux-aarch64/libstdcxx-16.2.0-hef695bb_7.conda
  hash: {md5: 6c823668e78160957d1b061ceec15c2c, sha256: b241a3acfa9cdb1359112864a1241225533c92642de3000d52ae65ef5d3a9786}
  category: main
  optional: false
- name: libuuid
  version: 2.42.4
  manager: conda
  platform: linux-aarch64
  dependencies: {libgcc: '>=15'}
  url: linux-aarch64/libuuid-2.42.4-hd6fdeab_0.conda
  hash: {md5: 9d63e86dc027166aaaeb0c99a0a90fd7, sha256: 4d94770cc7c47eb4a0d7b92f16d7a450506d1a82406d63c987d6208ab2fb8a16}
  category: main
  optional: false
- name: libxcrypt
  version: 4.4.36
  manager: conda
  platform: linux-aarch64
  dependencies: {libgcc-ng: '>=12'}
  url: linux-aarch64/libxcrypt-4.4.36-h31becfc_1.conda
  hash: {md5: b4df5d7d4b63579d081fd3a4cf99740e, sha256: 6b46c397644091b8a26a3048636d10b989b1bf266d4be5e9474bf763f828f41f}
  category: main
  optional: false
- name: libzlib
  version: 1.3.2
  manager: conda
  platform: linux-aarch64
  dependencies: {}
  url: linux-aarch64/libzlib-1.3.2-hdc9db2a_3.conda
  hash: {md5: bd534c2fbe56d8c2ea3b2d8f5e12bca8, sha256: 76efa6cc9d7e6f5ee3bbca0939f64054af2bdfb3c3632531f8e633cf6c2ea41e}
  category: main
  optional: false
- name: ncurses
  version: '6.6'
  manager: conda
  platform: linux-aarch64
  dependencies: {libgcc: '>=14'}
  url: linux-aarch64/ncurses-6.6-h2b6f883_1.conda
  hash: {md5: c3b4349171ca987ff33a1de61f7b3f96, sha256: d69a04914139627f0a6bfd19412d6c7f1e37edc896af84a6011e07e8bc1e69fa}
  category: main
  optional: false
- name: openssl
  version: 3.6.5
  manager: conda
  platform: linux-aarch64
  dependencies: {ca-certificates: '', libgcc: '>=15'}
  url: linux-aarch64/openssl-3.6.5-he6ad1d5_0.conda
  hash: {md5: 92aec5ec417d2ce9ae109e6c5ad377ff, sha256: 238136f1df197ecd89bafd728a34d0642176f3170423d13d8276746d675a9485}
  category: main
  optional: false
- name: packaging
  version: '26.3'
  manager: conda
  platform: linux-aarch64
  dependencies: {python: '>=3.9'}
  url: noarch/packaging-26.3-pyhc364b38_0.conda
  hash: {md5: 936687ed80f295a1f5dbcf8bd34c252c, sha256: c432626b16768b8dab228bfb706f7060c2d462a21c516d240f68f2f902b5a044}
  category: main
  optional: false
- name: pip
  version: 26.2.1
  manager: conda
  platform: linux-aarch64
  dependencies: {python: '>=3.10,<3.13.0a0', setuptools: '', wheel: ''}
  url: noarch/pip-26.2.1-pyh8b19718_0.conda
  hash: {md5: 77b6cf3b0689d9fc68561df0db9b856d, sha256: c205bae42eb11b364fe3663a817cbcbc20a8ef544c6b2ff6f391013487117259}
  category: main
  optional: false
- name: python
  version: 3.12.13
  manager: conda
  platform: linux-aarch64
  dependencies: {bzip2: '>=1.0.8,<2.0a0', ld_impl_linux-aarch64: '>=2.36.1', libexpat: '>=2.7.4,<3.0a0', libffi: '>=3.5.2,<3.6.0a0', libgcc: '>=14', liblzma: '>=5.8.2,<6.0a0', libnsl: '>=2.0.1,<2.1.0a0', libsqlite: '>=3.51.2,<4.0a0', libuuid: '>=2.41.3,<3.0a0', libxcrypt: '>=4.4.36', libzlib: '>=1.3.1,<2.0a0', ncurses: '>=6.5,<7.0a0', openssl: '>=3.5.5,<4.0a0', readline: '>=8.3,<9.0a0', tk: '>=8.6.13,<8.7.0a0', tzdata: ''}
  url: linux-aarch64/python-3.12.13-h91f4b29_0_cpython.conda
  hash: {md5: 8aed8fdbbc03a5c9f455d20ce75a9dce, sha256: 61933478813f5fd96c89a00dd964201b0266d71d2e3bc4dd5679354056e46948}
  category: main
  optional: false
- name: readline
  version: '8.3'
  manager: conda
  platform: linux-aarch64
  dependencies: {libgcc: '>=15', ncurses: '>=6.6,<7.0a0'}
  url: linux-aarch64/readline-8.3-ha7194a6_1.conda
  hash: {md5: 5b399a7afa10098f2a6b02263181426e, sha256: 80167dcf73a96b6d0c1bb2298d7b8b9bc21b27cc5bf56979f9c548b49a4d1722}
  category: main
  optional: false
- name: setuptools
  version: 84.0.0
  manager: conda
  platform: linux-aarch64
  dependencies: {python: '>=3.10'}
  url: noarch/setuptools-84.0.0-pyh332efcf_0.conda
  hash: {md5: 62ac906f1cd582c6c264c95625cb9d6f, sha256: 9e200ee5f9ff19a4d94e4b51c4856d53dec849f91032f345cf0c6bc3d51a7183}
  category: main
  optional: false
- name: tk
  version: 8.6.13
  manager: conda
  platform: linux-aarch64
  dependencies: {libgcc: '>=15', libzlib: '>=1.3.2,<2.0a0'}
  url: linux-aarch64/tk-8.6.13-noxft_hf03c496_4.conda
  hash: {md5: ebaded4b4b74c2cc43a754ded4eed76f, sha256: a1aa0d0f0b3d539644ff992e6dd0facf950c79df58fc37590ce5be84ff5e3f22}
  category: main
  optional: false
- name: tzdata
  version: 2026c
  manager: conda
  platform: linux-aarch64
  dependencies: {}
  url: noarch/tzdata-2026c-h151e31d_0.conda
  hash: {md5: fcb489df604d100968b737f2cb6076c6, sha256: b928c30ddcb0e3f544c6eade8352737e6e610e263276b90232db6a578ef899d8}
  category: main
  optional: false
- name: wheel
  version: 0.48.0
  manager: conda
  platform: linux-aarch64
  dependencies: {packaging: '>=24.0', python: '>=3.10'}
  url: noarch/wheel-0.48.0-pyhd8ed1ab_0.conda
  hash: {md5: 9a2124517bfd5d792e0f7b86eefdfeb8, sha256: ba64b29b6d418024cb565081a1799262cb2780d2534ff4c14f76aa858c4286cd}
  category: main
  optional: false
- name: zstd
  version: 1.5.7
  manager: conda
  platform: linux-aarch64
  dependencies: {libzlib: '>=1.3.2,<2.0a0'}
  url: linux-aarch64/zstd-1.5.7-h9d15635_7.conda
  hash: {md5: d942e34ac3920ba83f8b2d0169570187, sha256: 427fd14bcb3b8659796fecc682716617409350fb5a98e5b7b47558a10d1a2fc7}
  category: main
  optional: false
